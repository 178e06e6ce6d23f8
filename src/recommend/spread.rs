//! How one container's usage is spread over a workload's pods. The models pool all pods, and this keeps a pod that is busier
//! than the others from being outvoted by them.

use serde::{Deserialize, Serialize};

use super::{DAY, SLOT};
use crate::base::resources::PerResource;
use crate::base::schedule::Time;

const HALF_LIFE_IN_SLOTS: f32 = (3 * DAY / SLOT) as f32;
const SLOTS_IN_DAY: f32 = (DAY / SLOT) as f32;
const SLOTS_UNTIL_GONE: u32 = 12;
/// Of equal pods, each is above their common p95 for this share of the time.
const FAIR_RATE: f32 = 0.05;
/// A pod counts as busier once it is there this many times as often as that, and as the others are.
const CLEARLY_MORE: f32 = 1.5;
/// Beyond this many, a pod is followed only once it is busy.
const MOST_PODS: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodKey(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    /// The first and the latest slot that had a sample of CPU.
    slots: (u32, u32),
    /// In order of key.
    pods: Vec<PodShare>,
    largest: Largest,
}

/// The counts decay, as the CPU model's weights do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct PodShare {
    key: PodKey,
    latest_slot: u32,
    slots: f32,
    /// Those in which it was above the p95 of all pods.
    busy_slots: f32,
    stands_out: bool,
    mean_cores: f32,
    peak_bytes: f32,
}

/// The pod that last had the most memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Largest {
    key: PodKey,
    slot: u32,
    bytes: f32,
}

impl PodKey {
    /// FNV-1a, since keys are stored, and so must be the same in every release.
    pub fn of(name: &str) -> Self {
        Self(name.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)))
    }
}

fn slot_of(at: Time) -> u32 {
    (at.0 / SLOT) as u32
}

impl PodShare {
    fn decay_until(&self, slot: u32) -> f32 {
        0.5f32.powf(slot.saturating_sub(self.latest_slot) as f32 / HALF_LIFE_IN_SLOTS)
    }

    fn is_present(&self, slot: u32) -> bool {
        slot.saturating_sub(self.latest_slot) <= SLOTS_UNTIL_GONE
    }

    /// A young pod may have lived only at the peak of the day, so its time counts as a whole day.
    fn busy_rate(&self, (first, latest): (u32, u32)) -> f32 {
        let decay = self.decay_until(latest);
        self.busy_slots * decay
            / (self.slots * decay).max((latest.saturating_sub(first) as f32 + 1.0).min(SLOTS_IN_DAY))
    }
}

impl Spread {
    /// Only a pod's first sample in each slot counts. `is_busy` says whether it is above the p95 of all pods.
    pub fn observe_cpu(&mut self, key: PodKey, at: Time, cores: f64, is_busy: impl Fn() -> bool) {
        let slot = slot_of(at);
        if slot > self.slots.1 {
            self.begin_slot(slot);
        }
        if self.position(key).is_err() && self.pods.len() >= MOST_PODS {
            if !is_busy() {
                return;
            }
            let calmest =
                (0..self.pods.len()).min_by(|a, b| self.pods[*a].busy_slots.total_cmp(&self.pods[*b].busy_slots));
            self.pods.remove(calmest.unwrap_or(0));
        }
        let position = self.position(key).unwrap_or_else(|position| {
            self.pods.reserve_exact(1);
            self.pods.insert(position, PodShare { key, ..PodShare::default() });
            position
        });
        let pod = &mut self.pods[position];
        if slot > pod.latest_slot {
            let decay = pod.decay_until(slot);
            pod.latest_slot = slot;
            pod.slots = pod.slots * decay + 1.0;
            pod.busy_slots = pod.busy_slots * decay + f32::from(u8::from(is_busy()));
            pod.mean_cores += (cores as f32 - pod.mean_cores) / pod.slots;
            pod.peak_bytes *= decay;
        }
    }

    fn begin_slot(&mut self, slot: u32) {
        let (busy, all) = self.present().fold((0.0, 0.0), |(busy, all), pod| (busy + pod.busy_slots, all + pod.slots));
        let (usual_rate, ended) = (FAIR_RATE.max(busy / all.max(1.0)), self.slots);
        // Only against the pods of its own time: after a busy day and a rollout, every old pod would stand out.
        for pod in self.pods.iter_mut().filter(|pod| pod.latest_slot == ended.1) {
            pod.stands_out = pod.busy_rate(ended) > CLEARLY_MORE * usual_rate;
        }
        let slots = (if ended.0 == 0 { slot } else { ended.0 }, slot);
        self.slots = slots;
        // The pod that replaces a busy one is likely to be busy too, and takes a while to show it.
        self.pods
            .retain(|pod| pod.is_present(slot) || (pod.stands_out && pod.busy_rate(slots) > CLEARLY_MORE * FAIR_RATE));
    }

    /// Returns whether this pod has the most memory. Only its samples say how far memory moves over time.
    pub fn observe_memory(&mut self, key: PodKey, at: Time, bytes: f64) -> bool {
        let (slot, bytes) = (slot_of(at), bytes as f32);
        if let Ok(position) = self.position(key) {
            self.pods[position].peak_bytes = self.pods[position].peak_bytes.max(bytes);
        }
        let is_largest =
            key == self.largest.key || bytes > self.largest.bytes || slot > self.largest.slot.saturating_add(2);
        if is_largest {
            self.largest = Largest { key, slot, bytes };
        }
        is_largest
    }

    fn position(&self, key: PodKey) -> Result<usize, usize> {
        self.pods.binary_search_by_key(&key, |pod| pod.key)
    }

    fn present(&self) -> impl Iterator<Item = &PodShare> + Clone {
        self.pods.iter().filter(|pod| pod.is_present(self.slots.1))
    }

    pub fn pods_in_last_slot(&self) -> usize {
        self.pods.iter().filter(|pod| pod.latest_slot.saturating_add(1) >= self.slots.1).count()
    }

    /// How many times its fair share of the highest samples the busiest pod has. Dividing the share of samples that may be
    /// above a request by this leaves that pod no worse off than one of equal pods. `pods` is how many there are, if known.
    pub fn unevenness(&self, pods: usize) -> f64 {
        let standing_out = self.pods.iter().filter(|pod| pod.stands_out);
        let busiest = standing_out.map(|pod| pod.busy_rate(self.slots)).fold(FAIR_RATE, f32::max);
        let pods = pods.max(self.present().count()).max(1) as f64;
        // A rate cannot tell how far above the others a pod is that is nearly always above them.
        if busiest >= 0.5 { pods } else { f64::from(busiest / FAIR_RATE).min(pods) }
    }

    /// Each pod's usage as a share of the largest. Pods that are much younger than the oldest are left out.
    pub fn shares(&self) -> Vec<PerResource<f64>> {
        let longest = self.present().map(|pod| pod.slots).fold(0.0, f32::max);
        let known = self.present().filter(|pod| pod.slots >= longest / 2.0);
        let share = |pod: &PodShare, amount: fn(&PodShare) -> f32| match known.clone().map(amount).fold(0.0, f32::max) {
            0.0 => 1.0,
            most => f64::from(amount(pod) / most),
        };
        known
            .clone()
            .map(|pod| PerResource { cpu: share(pod, |pod| pod.mean_cores), memory: share(pod, |pod| pod.peak_bytes) })
            .collect()
    }
}
