cmake_minimum_required(VERSION 3.16)
project(srd_hello C)

find_package(ferrule 0.1 REQUIRED)

add_executable(srd_hello srd_hello.c)
target_link_libraries(srd_hello PRIVATE ferrule::efa)

enable_testing()
ferrule_add_test(NAME one_device SIM efa COMMAND srd_hello)
ferrule_add_test(NAME two_devices SIM efa DEVICES 2 SET generation=efa2 COMMAND srd_hello)
ferrule_add_test(NAME c_provider SIM efa PROVIDER system COMMAND srd_hello)
# SRD is reliable, so the message arrives although its first packet is lost.
ferrule_add_test(NAME lost_packet SIM efa FAULT "drop tx nth=1" COMMAND srd_hello)
