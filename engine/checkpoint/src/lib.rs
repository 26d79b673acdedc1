//! Turns a checkpoint's files into a model.
