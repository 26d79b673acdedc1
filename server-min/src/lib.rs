//! A small HTTP server for the System One protocol.
