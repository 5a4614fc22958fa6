/* A library that brings its own libfabric, as a Python wheel may. The number BUILD tells copies
 * apart. */

int fi_fabric(void *attr, void *fabric, void *context)
{
    return attr || fabric || context ? 0 : -BUILD;
}

int build_that_it_reaches(void)
{
    return -fi_fabric(0, 0, 0);
}
