//! The libibverbs provider for AWS Elastic Fabric Adapter.
