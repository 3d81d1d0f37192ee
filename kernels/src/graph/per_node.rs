//! Node numbers, and tables indexed by them.

use std::ops::{Index, IndexMut};

/// A node's index. Arguments always come before their users.
pub(crate) type Id = u32;

/// A value for each node of a graph.
pub(super) struct PerNode<T>(Vec<T>);

impl<T> PerNode<T> {
    pub(super) fn len(&self) -> Id {
        self.0.len() as Id
    }

    pub(super) fn push(&mut self, value: T) {
        self.0.push(value);
    }

    /// A table for the same nodes, with `value` for each.
    pub(super) fn each<U: Clone>(&self, value: U) -> PerNode<U> {
        PerNode(vec![value; self.0.len()])
    }
}

impl<T> Default for PerNode<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Index<Id> for PerNode<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.0[id as usize]
    }
}

impl<T> IndexMut<Id> for PerNode<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.0[id as usize]
    }
}
