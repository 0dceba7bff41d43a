//! The tree that a round climbs and descends.
//!
//! A node's lowest rank, its *leader*, is the root of a tree of the node's ranks, with a radix of 8
//! since a mailbox is quickly read. The leaders form a binomial tree.
//!
//! A scan goes by rank, so a subtree reports one amount for each *run* of
//! consecutive ranks in it. That is a single amount, unless the ranks were dealt out round-robin.
//!
//! Within a node the messages go through shared memory, for a file up to 8 KiB each, so only leaders use MPI.

use std::iter;
use std::ops::Range;

const NODE_RADIX: usize = 8;

/// One rank's place in the tree.
#[derive(Debug)]
pub struct Tree {
    pub(super) rank: usize,
    pub(super) parent: Option<Edge>,
    /// Each with the *slots* of its runs. Slot 0 is this rank's own.
    pub(super) children: Vec<(Edge, Range<usize>)>,
    /// Every slot in rank order, with the run of this subtree that it is part of.
    pub(super) slots: Vec<(usize, usize)>,
    pub(super) runs: usize,
}

/// The way to a parent or a child.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Edge {
    pub rank: usize,
    /// Within a node, the child's place among the node's ranks.
    pub mailbox: Option<usize>,
}

impl Tree {
    /// `nodes` has the ranks of each node. Both levels are in ascending order.
    pub fn new(nodes: &[Vec<usize>], rank: usize) -> Self {
        let node = nodes.iter().position(|ranks| ranks.binary_search(&rank).is_ok()).unwrap_or(0);
        let place = nodes[node].partition_point(|&other| other < rank);
        let leader = |node: usize| Edge { rank: nodes[node][0], mailbox: None };
        let near = |at: usize, child| Edge { rank: nodes[node][at], mailbox: Some(child) };
        let mut subtrees: Vec<_> = subtrees_of(place, nodes[node].len(), NODE_RADIX)
            .map(|led| (near(led.start, led.start), nodes[node][led].to_vec()))
            .collect();
        let parent = if place > 0 {
            Some(near(parent_of(place, NODE_RADIX), place))
        } else {
            let far = subtrees_of(node, nodes.len(), 2);
            subtrees.extend(far.map(|led| (leader(led.start), nodes[led].concat())));
            (node > 0).then(|| leader(parent_of(node, 2)))
        };

        // The first and last rank of each slot.
        let (mut runs, mut children) = (vec![(rank, rank)], Vec::new());
        for (edge, mut ranks) in subtrees {
            ranks.sort_unstable();
            let first_slot = runs.len();
            runs.extend(ranks.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1])));
            children.push((edge, first_slot..runs.len()));
        }
        let mut order: Vec<_> = (0..runs.len()).collect();
        order.sort_unstable_by_key(|&slot| runs[slot]);
        let joined: Vec<_> = order.chunk_by(|&a, &b| runs[a].1 + 1 == runs[b].0).collect();
        let slots = joined.iter().enumerate();
        let slots = slots.flat_map(|(run, slots)| slots.iter().copied().zip(iter::repeat(run)));
        Self { rank, parent, children, slots: slots.collect(), runs: joined.len() }
    }
}

/// In a tree of `len` members, those below each child of `index`, which is the first of them.
fn subtrees_of(index: usize, len: usize, radix: usize) -> impl Iterator<Item = Range<usize>> {
    let spans = iter::successors(Some(1), move |span| Some(span * radix));
    let spans = spans.take_while(move |span| *span < len && index.is_multiple_of(span * radix));
    let all = spans.flat_map(move |span| (1..radix).map(move |nth| (index + nth * span, span)));
    all.filter(move |&(start, _)| start < len)
        .map(move |(start, span)| start..len.min(start + span))
}

/// It clears the lowest digit of `index` that is not 0.
fn parent_of(index: usize, radix: usize) -> usize {
    let spans = iter::successors(Some(radix), |span| Some(span * radix));
    index - spans.map(|span| index % span).find(|&rest| rest > 0).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_nodes_make_a_shallow_tree_however_ranks_are_placed() {
        let blocks: Vec<_> = (0..1024).map(|node| vec![2 * node, 2 * node + 1]).collect();
        let dealt: Vec<_> = (0..1024).map(|node| vec![node, node + 1024]).collect();
        for (nodes, runs) in [(blocks, 1), (dealt, 2)] {
            assert_eq!(Tree::new(&nodes, 0).children.len(), 11);
            assert_eq!(Tree::new(&nodes, nodes[512][0]).runs, runs);
            let parent = |&rank: &usize| Tree::new(&nodes, rank).parent.map(|edge| edge.rank);
            assert_eq!(iter::successors(Some(2047), parent).count(), 12);
        }
    }
}
