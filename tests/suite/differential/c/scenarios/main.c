/* Each scenario asserts the right behaviour, so a provider that has the fault fails or crashes. */
#include "scenario.h"

#include <sys/resource.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    /* Crashes and hangs are expected of the C providers. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_CPU, &(struct rlimit){20, 20});
    return run_scenario(argc, argv);
}
