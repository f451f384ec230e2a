//! What applying manifests would break.
