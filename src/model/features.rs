//! What differs between versions of Kubernetes.

/// What this API server can do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// The 34 of 1.34.
    pub minor: u32,
    pub has_resize_subresource: bool,
}

impl Features {
    /// Before 1.32 a resize is a plain patch, and only trying one shows whether the feature gate is on.
    pub fn may_resize(self) -> bool {
        self.has_resize_subresource || (27..=31).contains(&self.minor)
    }

    /// Up to 1.31 the kubelet fails, for ever, to change a cgroup value that the pod as a whole has no limit for.
    pub fn resizes_without_limits(self) -> bool {
        self.minor >= 32
    }

    /// 1.32 answers 200 to a sidecar's resize and ignores it.
    pub fn resizes_sidecars(self) -> bool {
        self.minor >= 33
    }

    /// Whether that is on by default. Only a dry run tells for sure.
    pub fn resizes_envelopes(self) -> bool {
        self.minor >= 36
    }

    /// From 1.37 the server completes an envelope last, after LimitRanges and webhooks, and gives it limits too.
    pub fn defaults_envelopes_last(self) -> bool {
        self.minor >= 37
    }

    pub fn lowers_memory_limits(self) -> bool {
        self.minor != 33
    }

    /// Later versions take a request that the envelope leaves out as no constraint.
    pub fn missing_envelope_request_is_zero(self) -> bool {
        self.minor <= 33
    }
}
