//! A persistent map whose union takes time by what two maps do not share: a big-endian Patricia trie.

use std::sync::Arc;

/// A value that only grows.
pub trait Join: Clone + PartialEq {
    fn join(&self, other: &Self) -> Self;
}

#[derive(Clone)]
pub struct Trie<V>(Option<Arc<Node<V>>>);

struct Node<V> {
    /// The bits above `bit` that all keys below have; a leaf's whole key.
    prefix: u128,
    /// The highest bit in which those keys differ; 0 in a leaf.
    bit: u128,
    content: Content<V>,
}

enum Content<V> {
    Leaf(V),
    Branch([Arc<Node<V>>; 2]),
}

impl<V> Default for Trie<V> {
    fn default() -> Self {
        Self(None)
    }
}

/// Whether they are one and the same. Tries that were built apart differ, whatever they hold.
impl<V> PartialEq for Trie<V> {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl<V: Join> Trie<V> {
    pub fn single(key: u128, value: V) -> Self {
        Self(Some(Arc::new(Node { prefix: key, bit: 0, content: Content::Leaf(value) })))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn get(&self, key: u128) -> Option<&V> {
        let mut node = self.0.as_deref()?;
        loop {
            match &node.content {
                Content::Leaf(value) => return (node.prefix == key).then_some(value),
                Content::Branch(halves) => node = &halves[usize::from(key & node.bit != 0)],
            }
        }
    }

    /// Adds all keys of `other`, and joins the values of those that both have. With nothing new it stays the same trie.
    #[inline]
    pub fn join(&mut self, other: &Self) {
        match (&mut self.0, &other.0) {
            (_, None) => {}
            (Some(own), Some(other)) => *own = union(own, other),
            (own, other) => own.clone_from(other),
        }
    }
}

fn above(key: u128, bit: u128) -> u128 {
    key & !(bit | bit.wrapping_sub(1))
}

fn union<V: Join>(a: &Arc<Node<V>>, b: &Arc<Node<V>>) -> Arc<Node<V>> {
    if Arc::ptr_eq(a, b) {
        return a.clone();
    }
    let (outer, inner) = if a.bit >= b.bit { (a, b) } else { (b, a) };
    let (mut prefix, mut bit) = (outer.prefix, outer.bit);
    let content = match (&a.content, &b.content, &outer.content) {
        (Content::Leaf(x), Content::Leaf(y), _) if a.prefix == b.prefix => Content::Leaf(x.join(y)),
        (Content::Branch(x), Content::Branch(y), _) if (a.prefix, a.bit) == (b.prefix, b.bit) => {
            Content::Branch([union(&x[0], &y[0]), union(&x[1], &y[1])])
        }
        (.., Content::Branch(halves)) if above(inner.prefix, bit) == prefix => {
            let (mut halves, side) = (halves.clone(), usize::from(inner.prefix & bit != 0));
            halves[side] = if a.bit >= b.bit { union(&halves[side], b) } else { union(a, &halves[side]) };
            Content::Branch(halves)
        }
        _ => {
            bit = 1 << (a.prefix ^ b.prefix).ilog2();
            prefix = above(a.prefix, bit);
            Content::Branch(if a.prefix & bit == 0 { [a.clone(), b.clone()] } else { [b.clone(), a.clone()] })
        }
    };
    let is_same = |old: &&Arc<Node<V>>| match (&old.content, &content) {
        (Content::Leaf(x), Content::Leaf(y)) => x == y,
        (Content::Branch(x), Content::Branch(y)) => Arc::ptr_eq(&x[0], &y[0]) && Arc::ptr_eq(&x[1], &y[1]),
        _ => false,
    };
    [a, b].into_iter().find(is_same).cloned().unwrap_or_else(|| Arc::new(Node { prefix, bit, content }))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn unions_hold_the_greatest_value_of_each_key() {
        let mut rng = fastrand::Rng::with_seed(1);
        let keys: Vec<u128> = (0..40).map(|_| rng.u128(..8) << rng.u32(..90) | rng.u128(..4)).collect();
        let mut maps = vec![(Trie::<u32>::default(), BTreeMap::new())];
        for _ in 0..2000 {
            let (mut trie, mut model) = rng.choice(&maps).unwrap().clone();
            let (key, value) = (*rng.choice(&keys).unwrap(), rng.u32(..50));
            let single = (Trie::single(key, value), BTreeMap::from([(key, value)]));
            let other = if rng.bool() { &single } else { rng.choice(&maps).unwrap() };
            let (trie_before, model_before) = (trie.clone(), model.clone());
            trie.join(&other.0);
            for (&key, &value) in &other.1 {
                model.entry(key).and_modify(|own| *own = value.max(*own)).or_insert(value);
            }
            assert!(keys.iter().all(|key| trie.get(*key) == model.get(key)));
            assert_eq!(trie == trie_before, model == model_before);
            maps.push((trie, model));
        }
    }
}
