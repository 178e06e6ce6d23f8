//! How a limit follows its request, for one resource of a container or of the envelope. The policy's `limits` mode
//! decides whether the limit stays, only rises, or keeps its declared ratio. A limit that cannot rise far enough caps
//! the request, and a note says why.

use crate::api::policy::LimitMode;
use crate::base::quantity::Quantity;
use crate::base::reason::{Note, Reason};
use crate::base::resources::{RequestLimit, Resource};
use crate::model::limit_range::is_within_ratio;
use crate::model::settings::Rules;

pub struct LimitRule<'a> {
    /// Names the container, or the envelope, in notes.
    pub subject: &'a str,
    pub resource: Resource,
    pub declared: RequestLimit,
    pub current: RequestLimit,
    pub rules: Rules,
    /// The ratio that a proportional limit has, or zero for the declared one.
    pub limit_percent: u32,
    /// The request must stay equal to the limit.
    pub is_guaranteed: bool,
    /// Values are multiples of this.
    pub unit: Quantity,
    /// A bound on the limit from outside the policy: a LimitRange, or the envelope.
    pub outer_ceiling: Option<(Quantity, Note)>,
    pub max_ratio: Option<Quantity>,
    /// The server refuses a lower limit.
    pub is_limit_one_way: bool,
}

impl LimitRule<'_> {
    /// The limit that everything is measured from. With none, or with zero, there is no limit to move.
    fn base(&self) -> Option<Quantity> {
        self.current.limit.map(|current| self.declared.limit.unwrap_or(current))
    }

    fn mode(&self) -> LimitMode {
        match self.rules.limits {
            _ if self.base() == Some(Quantity::ZERO) => LimitMode::Keep,
            LimitMode::Proportional if self.declared.request_or_zero() == Quantity::ZERO && self.limit_percent == 0 => {
                LimitMode::RaiseOnly
            }
            // This one could not be removed.
            LimitMode::Remove => LimitMode::RaiseOnly,
            mode => mode,
        }
    }

    fn is_known(&self, value: Quantity) -> bool {
        [self.declared, self.current].iter().any(|pair| pair.request == Some(value) || pair.limit == Some(value))
    }

    /// A value that the pod has or declared is kept as it is, so that an odd one causes no write.
    pub fn up(&self, value: Quantity) -> Quantity {
        if self.is_known(value) { value } else { value.round_up(self.unit) }
    }

    fn down(&self, value: Quantity) -> Quantity {
        if self.is_known(value) { value } else { value.round_down(self.unit) }
    }

    /// Keeps the request from raising the limit, which then goes above the declared one only as far as `needed`.
    pub fn rise_only_to(&mut self, needed: Option<Quantity>) {
        let Some(base) = self.base() else { return };
        let (ceiling, subject) = (base.max(self.up(needed.unwrap_or_default())), self.subject);
        if self.outer_ceiling.as_ref().is_none_or(|(outer, _)| ceiling < *outer) {
            let detail = format!("{subject} memory limit stays at {ceiling}, since nothing shows that it needs more");
            self.outer_ceiling = Some((ceiling, Reason::LimitNeedsEvidence.because(detail)));
        }
    }

    /// The highest that the limit may go. `None` when there is no limit.
    pub fn ceiling(&self) -> Option<Quantity> {
        let (by_policy, outer) = self.ceilings()?;
        Some(outer.map_or(by_policy, |(outer, _)| self.down(*outer)))
    }

    /// The policy's ceiling, and the outer one if that is lower.
    fn ceilings(&self) -> Option<(Quantity, Option<&(Quantity, Note)>)> {
        let (base, current) = (self.base()?, self.current.limit?);
        if self.mode() == LimitMode::Keep {
            return Some((current, None));
        }
        let max_limit = self.down(self.rules.highest_limit(base));
        let by_policy =
            if self.mode() == LimitMode::RaiseOnly { max_limit.max(base) } else { max_limit.max(self.unit) };
        Some((by_policy, self.outer_ceiling.as_ref().filter(|(outer, _)| *outer < by_policy)))
    }

    /// What sets the ceiling.
    pub fn why_capped(&self) -> Option<Note> {
        let Self { subject, resource, .. } = *self;
        Some(match self.ceilings()? {
            (_, Some((_, note))) => note.clone(),
            (by_policy, None) if self.mode() == LimitMode::Keep => Reason::LimitCap.because(format!(
                "{subject} {resource} is capped by its limit of {by_policy}, which {resource}.limits: Keep holds"
            )),
            (by_policy, None) => {
                Reason::MaxLimit.because(format!("{subject} {resource} has reached its maxLimit of {by_policy}"))
            }
        })
    }

    /// The pair for a wanted request, with a note if the limit keeps the request from being met.
    pub fn pair_for(&self, wanted: Quantity, least_limit: Option<Quantity>) -> (RequestLimit, Option<Note>) {
        let has_fraction = self.unit == Quantity::ONE && !wanted.is_multiple_of(self.unit);
        let wanted = self.whole_request(wanted);
        let (Some(base), Some(current), Some(ceiling)) = (self.base(), self.current.limit, self.ceiling()) else {
            return (RequestLimit { request: Some(wanted), limit: None }, None);
        };
        let least_limit = self.up(least_limit.unwrap_or_default());
        let floor = match self.mode() {
            LimitMode::Keep => current,
            _ if self.is_limit_one_way => current,
            LimitMode::RaiseOnly | LimitMode::Remove => base.min(ceiling),
            LimitMode::Proportional => Quantity::ZERO,
        };
        // A ceiling stops a raise. It never forces a limit below what is known to be needed.
        let ceiling = ceiling.max(floor).max(least_limit.min(current));
        let request = if wanted <= ceiling { wanted } else { self.largest_request_under(ceiling) };
        let follows = if self.mode() == LimitMode::Proportional { self.in_proportion(request, base) } else { request };
        let capped = if wanted.max(least_limit).max(follows) > ceiling { self.why_capped() } else { None };
        let limit = follows.max(least_limit).max(floor).min(ceiling);
        if self.is_guaranteed {
            let note = if limit > wanted && limit == floor {
                Some(self.why_guaranteed_stays(floor))
            } else if capped.is_none() && has_fraction {
                Some(Reason::WholeCores.because(format!("{} keeps whole cores, which may be pinned", self.subject)))
            } else {
                capped
            };
            return (RequestLimit { request: Some(limit), limit: Some(limit) }, note);
        }
        (RequestLimit { request: Some(request), limit: Some(limit) }, capped)
    }

    /// Rounding up to whole cores must not pass the policy's max.
    fn whole_request(&self, wanted: Quantity) -> Quantity {
        let rounded = if self.unit == Quantity::ONE { wanted.round_up(self.unit) } else { self.up(wanted) };
        if rounded > self.rules.max && wanted <= self.rules.max {
            wanted.round_down(self.unit).max(self.unit)
        } else {
            rounded
        }
    }

    fn largest_request_under(&self, ceiling: Quantity) -> Quantity {
        let current = self.current.request.filter(|current| *current <= ceiling);
        ceiling.round_down(self.unit).max(current.unwrap_or_default())
    }

    fn in_proportion(&self, request: Quantity, base: Quantity) -> Quantity {
        let limit = self.up(match self.limit_percent {
            _ if self.is_guaranteed => request,
            0 => request.scale_up(base.millis(), self.declared.request_or_zero().millis()),
            percent => request.scale_up(percent.into(), 100),
        });
        // Where the declared ratio is the most that a LimitRange allows, rounding up would break it.
        let fits = |limit| {
            self.max_ratio
                .is_none_or(|max| is_within_ratio(RequestLimit { request: Some(request), limit: Some(limit) }, max))
        };
        let lower = (limit - Quantity::MILLI).round_down(self.unit);
        (if !fits(limit) && fits(lower) { lower } else { limit }).max(request)
    }

    fn why_guaranteed_stays(&self, floor: Quantity) -> Note {
        let Self { subject, resource, .. } = *self;
        if self.mode() == LimitMode::Proportional {
            let detail =
                format!("{subject} {resource} stays at {floor}: Kubernetes 1.33 cannot lower a running pod's limit");
            return Reason::MemoryLimitNotResizable.because(detail);
        }
        // The search adds the cause, which depends on the whole pod.
        Reason::QosWouldChange.because(format!("{subject} {resource} stays at {floor}"))
    }

    /// The limit one step above `pair`'s, if the policy allows it. That keeps a Burstable pod from becoming Guaranteed.
    pub fn limit_above(&self, pair: RequestLimit) -> Option<Quantity> {
        let raised = (pair.limit? + Quantity::MILLI).round_up(self.unit);
        (raised <= self.ceiling()?).then_some(raised)
    }
}
