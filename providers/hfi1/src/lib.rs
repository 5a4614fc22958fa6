//! The libibverbs provider for devices that the kernel drives through rdmavt.
