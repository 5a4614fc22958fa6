/* Linked to the C provider, this stands for a plugin that has one more function. */
int FUNCTION(void)
{
    return 0;
}
