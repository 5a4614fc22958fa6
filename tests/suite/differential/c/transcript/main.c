/* Prints the transcript of a random sequence of calls: SEED STEPS [old]. */
#include "require.h"
#include "session.h"
#include "transcript.h"

int main(int argc, char **argv)
{
    REQUIRE(argc >= 3);
    old_api = argc > 3;
    bool efa = strncmp(first_device()->name, "efa", 3) == 0;
    (efa ? efa_transcribe : rvt_transcribe)(atoi(argv[1]), atoi(argv[2]));
    return 0;
}
