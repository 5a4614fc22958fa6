/* Links libefa and calls it. Built as a library too, for late.c to open. */
#include "../scenarios/echo.h"

int main(void)
{
    open_end();
    struct efadv_device_attr attr;
    Dl_info provider;
    CHECK(!efadv_query_device(a->context, &attr, sizeof attr) && attr.max_sq_wr);
    bounce(echo(a), 1);
    CHECK(dladdr(a->context->ops.post_send, &provider));
    printf("provider %s\n", provider.dli_fname);
}
