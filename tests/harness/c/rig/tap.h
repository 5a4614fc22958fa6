/*
 * The tap sits between a provider and the kernel (or the simulator's shim): the executable defines
 * write, ioctl, mmap and munmap, so every uverbs command and mapping passes through it. Hooks can
 * watch, alter, answer or fail each one. Mappings are always made readable and writable, so that
 * the program can play the device.
 */
#pragma once

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXTENDED(number) (IB_USER_VERBS_CMD_FLAG_EXTENDED | (number))
/* Ioctl methods share a number space with the write commands. */
#define METHOD_FLAG 0x40000000u
#define METHOD(object, method) (METHOD_FLAG | (uint32_t)(object) << 16 | (method))
#define WRITE(name) IB_USER_VERBS_CMD_##name
#define IOCTL(object, method) METHOD(UVERBS_OBJECT_##object, UVERBS_METHOD_##method)
/* Linux 6.1's headers end before it. */
enum { OBJECT_COUNTER = 19 };

struct bytes {
    uint8_t *data;
    size_t length;
};

/* A command, the same whether it came by write() or inside the INVOKE_WRITE ioctl. */
struct command {
    uint32_t number;
    /* NULL if it came by write(). */
    struct ib_uverbs_ioctl_hdr *ioctl;
    struct bytes core_in, core_out, driver_in, driver_out;
};

enum { TAP_FORWARD = -1 };

struct tap_hooks {
    /* These return TAP_FORWARD, or the errno to answer with (for a command, 0 is success). */
    int (*before_command)(struct command *command);
    int (*before_mmap)(uint64_t key, size_t length);
    void (*after_command)(struct command *command, int error);
    void (*after_mmap)(uint64_t key, size_t length, int protection, void *address);
    void (*before_munmap)(void *address, size_t length);
};

extern struct tap_hooks tap;

/* The commands that this thread has issued. */
extern __thread int tap_commands;
/* Unless it is 0, every command fails with this errno. */
extern int tap_command_error;
/* This many of the next mappings fail with ENOMEM. */
extern unsigned tap_mappings_to_fail;

/* True while this thread is below the tap, where nothing is the provider's doing. */
extern __thread bool tap_below;

/* The driver's part of this thread's last successful command that had one, zero-extended. */
extern __thread struct tap_exchange {
    _Alignas(8) uint8_t request[64];
    _Alignas(8) uint8_t reply[96];
} tap_last;

/* Where this thread recently mapped `key`. Exits if it didn't. */
void *tap_mapping(uint64_t key);
/* The address of this thread's latest mapping. */
void *tap_latest_mapping(void);

/* The attribute `id` of an ioctl, or NULL. */
struct ib_uverbs_attr *command_attribute(const struct command *command, uint16_t id);
/* The payload of an input attribute, which is inline when it is short. */
struct bytes attribute_input(struct ib_uverbs_attr *attribute);
