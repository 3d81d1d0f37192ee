//! A small HTTP/1 server with bounded connections, requests and time.
