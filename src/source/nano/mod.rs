//! A work server for Nano nodes and wallets.
