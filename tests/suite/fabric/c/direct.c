/* Links libefa and calls it. Built as a library too, for late.c to open. */
#include "endpoint.h"

#include <dlfcn.h>
#include <infiniband/efadv.h>

int main(void)
{
    struct endpoint end = open_endpoint();
    struct efadv_device_attr attr;
    Dl_info provider;
    CHECK(!efadv_query_device(end.context, &attr, sizeof attr) && attr.max_sq_wr);
    bounce(&end, new_echo(end.pd, end.cq), 1);
    CHECK(dladdr(end.context->ops.post_send, &provider));
    printf("provider %s\n", provider.dli_fname);
}
