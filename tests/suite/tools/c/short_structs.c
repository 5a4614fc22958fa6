/* Queries an EFA device as programs built against every older efadv.h would. */
#include "kit.h"

int main(void)
{
    enum { UNTOUCHED = 0xa5 };
    struct ibv_context *context = CHECK(ibv_open_device(find_device(false)));
    struct efadv_device_attr whole;
    CHECK(!efadv_query_device(context, &whole, sizeof whole));

    /* The first release's struct ended with the inline size and its padding. */
    for (size_t size = offsetof(struct efadv_device_attr, device_caps); size < sizeof whole;
         size += sizeof whole.comp_mask) {
        struct efadv_device_attr attr;
        memset(&attr, UNTOUCHED, sizeof attr);
        CHECK(!efadv_query_device(context, &attr, size));
        CHECK(attr.max_sq_wr > 0 && !memcmp(&attr, &whole, size));
        for (size_t offset = size; offset < sizeof attr; offset++)
            CHECK(((unsigned char *)&attr)[offset] == UNTOUCHED);
    }
    return 0;
}
