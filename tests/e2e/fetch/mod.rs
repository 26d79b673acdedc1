//! Downloads, caches and the catalogue, against hubs of our own on loopback.

mod caches;
mod catalogue;
mod defaults;
mod downloads;
mod hub_faults;
mod removal;
mod unknown;
