// One rank of gloo's ring all-reduce over its ibverbs transport: allreduce DEVICE RANK RANKS FOLDER
#include <cstdio>
#include <cstdlib>
#include <string>

#include <gloo/allreduce_ring.h>
#include <gloo/barrier_all_to_all.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    const int rank = std::stoi(argv[2]), ranks = std::stoi(argv[3]);
    auto device = gloo::transport::ibverbs::CreateDevice({argv[1], 1, 0});
    auto context = std::make_shared<gloo::rendezvous::Context>(rank, ranks);
    gloo::rendezvous::FileStore store(argv[4]);

    context->connectFullMesh(store, device);
    gloo::BarrierAllToAll barrier(context);
    // Nothing is destroyed: gloo does not wait for its last sends, and aborts if one is unfinished.
    for (int count : {1, 1000, 200000}) {
        int *numbers = new int[count];
        auto &allreduce = *new gloo::AllreduceRing<int>(context, {numbers}, count);
        for (int round = 0; round < 3; round++) {
            for (int i = 0; i < count; i++)
                numbers[i] = (i + round) * (rank + 1);
            allreduce.run();
            for (int i = 0; i < count; i++)
                if (numbers[i] != (i + round) * ranks * (ranks + 1) / 2)
                    return 1;
        }
        barrier.run();
    }
    // Nor does its barrier wait for its own sends, so no rank may leave before all have passed it.
    store.set("done" + std::to_string(rank), {'1'});
    for (int other = 0; other < ranks; other++)
        store.wait({"done" + std::to_string(other)});
    std::puts("all data correct");
    std::exit(0);
}
