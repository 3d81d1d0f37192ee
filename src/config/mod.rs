//! The config file and the flags that override it.
