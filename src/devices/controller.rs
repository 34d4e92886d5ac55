//! A feature's state together with the devices that its commands run on.

use std::ops::{Deref, DerefMut};

use super::Inventory;

/// Each feature implements its commands on `Controller<ItsState>`.
pub struct Controller<'a, S> {
    pub state: &'a mut S,
    pub inventory: &'a Inventory,
}

impl<'a, S> Controller<'a, S> {
    pub fn new(state: &'a mut S, inventory: &'a Inventory) -> Self {
        Self { state, inventory }
    }
}

impl<S> Deref for Controller<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        self.state
    }
}

impl<S> DerefMut for Controller<'_, S> {
    fn deref_mut(&mut self) -> &mut S {
        self.state
    }
}
