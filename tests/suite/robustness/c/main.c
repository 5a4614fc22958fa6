#include "scenario.h"

int main(int argc, char **argv)
{
    return run_scenario(argc, argv);
}
