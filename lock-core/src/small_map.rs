//! An ordered map that keeps its first entry inline, since most keys have one waiter or holder.

use std::collections::BTreeMap;

pub(crate) struct SmallMap<K, V> {
    first: Option<(K, V)>,
    /// Never empty.
    #[expect(clippy::box_collection, reason = "most maps have only the pointer")]
    rest: Option<Box<BTreeMap<K, V>>>,
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self {
            first: None,
            rest: None,
        }
    }
}

impl<K: Copy + Ord, V> SmallMap<K, V> {
    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.as_ref().map_or(0, |rest| rest.len())
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn first_key(&self) -> Option<K> {
        self.first.as_ref().map(|(key, _)| *key)
    }

    #[inline]
    pub fn get(&self, key: K) -> Option<&V> {
        match &self.first {
            Some((first, value)) if *first == key => Some(value),
            _ => self.rest.as_ref()?.get(&key),
        }
    }

    #[inline]
    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        match &mut self.first {
            Some((first, value)) if *first == key => Some(value),
            _ => self.rest.as_mut()?.get_mut(&key),
        }
    }

    #[inline]
    pub fn insert(&mut self, key: K, value: V) {
        let (key, value) = match &mut self.first {
            None => return self.first = Some((key, value)),
            Some(first) if first.0 == key => return first.1 = value,
            Some(first) if first.0 < key => (key, value),
            Some(first) => std::mem::replace(first, (key, value)),
        };
        self.rest.get_or_insert_default().insert(key, value);
    }

    #[inline]
    pub fn remove(&mut self, key: K) -> Option<V> {
        let Some(rest) = &mut self.rest else {
            return self.first.take_if(|it| it.0 == key).map(|it| it.1);
        };
        let removed = match &self.first {
            Some((first, _)) if *first == key => {
                std::mem::replace(&mut self.first, rest.pop_first()).map(|it| it.1)
            }
            _ => rest.remove(&key),
        };
        self.rest.take_if(|rest| rest.is_empty());
        removed
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        let first = self.first.iter().map(|(key, value)| (key, value));
        let rest = self.rest.iter().flat_map(|rest| rest.iter());
        first.chain(rest).map(|(key, value)| (*key, value))
    }

    pub fn keys(&self) -> Vec<K> {
        self.iter().map(|(key, _)| key).collect()
    }
}
