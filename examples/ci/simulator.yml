# Runs a CMake project's RDMA tests on simulated adapters. Save it in .github/workflows/, and set
# the repository variables FERRULE_URL (a git URL) and FERRULE_COMMIT (a full commit id).
name: RDMA tests

on: [push, pull_request]

permissions:
  contents: read

jobs:
  simulated:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4

      - name: Install libibverbs
        run: |
          sudo apt-get update
          sudo apt-get install -y ibverbs-providers ibverbs-utils libibverbs-dev

      - name: Restore ferrule
        id: cache
        uses: actions/cache@v4
        with:
          path: ~/ferrule
          key: ferrule-${{ runner.arch }}-${{ vars.FERRULE_COMMIT }}

      - name: Build ferrule
        if: steps.cache.outputs.cache-hit != 'true'
        env:
          URL: ${{ vars.FERRULE_URL }}
          COMMIT: ${{ vars.FERRULE_COMMIT }}
        run: |
          git clone -- "$URL" "$RUNNER_TEMP/ferrule"
          git -C "$RUNNER_TEMP/ferrule" checkout --detach "$COMMIT"
          make -C "$RUNNER_TEMP/ferrule" install PREFIX="$HOME/ferrule"

      - name: Check the simulator
        run: ~/ferrule/bin/ferrule run --sim efa -- ibv_devinfo

      - name: Build and test
        run: |
          cmake -B build -DCMAKE_PREFIX_PATH="$HOME/ferrule"
          cmake --build build
          ctest --test-dir build --output-on-failure --timeout 120
