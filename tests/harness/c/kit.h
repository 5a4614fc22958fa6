/*
 * All that a test in C includes. It builds with _GNU_SOURCE, against any release's headers.
 *
 *     SCENARIO(a_send_arrives, .devices = "efa hfi1")
 *     {
 *         open_pair();
 *         post_receive(b, 101, 64);
 *         post_send(a, 1, IBV_WR_SEND, 8);
 *         CHECK(COMPLETES(b, 101, IBV_WC_SUCCESS).byte_len, ==, 8);
 *     }
 */
#pragma once

#include "check.h"
#include "endpoint.h"
#include "process.h"
#include "request.h"
#include "scenario.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
