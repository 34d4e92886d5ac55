//! A reusable barrier between jobs. Its generations are numbered, and a member may skip some.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One job's membership. Dropping it releases every generation, so a failed job blocks no other.
#[derive(Debug)]
pub struct BarrierMember {
    /// For each member, the first generation that it still blocks.
    blocked_generations: Arc<[AtomicUsize]>,
    member_index: usize,
}

impl BarrierMember {
    pub fn create_group(member_count: usize) -> Vec<Self> {
        let blocked_generations: Arc<[AtomicUsize]> =
            (0..member_count).map(|_| AtomicUsize::new(0)).collect();
        (0..member_count)
            .map(|index| Self {
                blocked_generations: blocked_generations.clone(),
                member_index: index,
            })
            .collect()
    }

    /// Stops blocking the generations before `generation`.
    pub(super) fn advance_to_generation(&self, generation: usize) {
        self.blocked_generations[self.member_index].fetch_max(generation, Relaxed);
    }

    pub(super) fn is_released(&self, generation: usize) -> bool {
        self.blocked_generations
            .iter()
            .all(|blocked_generation| blocked_generation.load(Relaxed) > generation)
    }
}

impl Drop for BarrierMember {
    fn drop(&mut self) {
        self.advance_to_generation(usize::MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_generation_when_all_members_advance_or_drop() {
        let mut members = BarrierMember::create_group(3);
        members[0].advance_to_generation(1);
        members[1].advance_to_generation(4);
        assert!(!members[0].is_released(0));
        members.pop();
        assert!(members[0].is_released(0));
        assert!(!members[1].is_released(3));
        members[0].advance_to_generation(4);
        assert!(members[1].is_released(3));
    }
}
