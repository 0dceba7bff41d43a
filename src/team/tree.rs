use std::ops::Range;

/// One rank's place in the tree that collective calls climb and descend.
///
/// Consecutive ranks of one node form a *group*, whose first rank is the parent of the others.
/// Those first ranks form a binomial tree. Every subtree is thus a run of consecutive ranks, which
/// is what lets one pass add sizes up in rank order.
#[derive(Debug, PartialEq)]
pub struct Tree {
    pub group: Range<usize>,
    pub parent: Option<usize>,
    /// In rank order.
    pub children: Vec<usize>,
}

impl Tree {
    /// `nodes` has the node of each rank.
    pub fn new(nodes: &[u64], rank: usize) -> Self {
        let starts_group = |&rank: &usize| rank == 0 || nodes[rank] != nodes[rank - 1];
        let leaders: Vec<usize> = (0..nodes.len()).filter(starts_group).collect();
        let index = leaders.partition_point(|&leader| leader <= rank) - 1;
        let group = leaders[index]..leaders.get(index + 1).copied().unwrap_or(nodes.len());
        if rank != group.start {
            return Self { parent: Some(group.start), children: Vec::new(), group };
        }
        let parent = (index > 0).then(|| leaders[index & (index - 1)]);
        let led = (0..index.trailing_zeros()).map_while(|bit| leaders.get(index + (1 << bit)));
        Self { parent, children: (rank + 1..group.end).chain(led.copied()).collect(), group }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sharedfp_testkit::seeded;

    use super::*;

    fn walk(nodes: &[u64], rank: usize, order: &mut Vec<usize>) {
        order.push(rank);
        let tree = Tree::new(nodes, rank);
        assert!(nodes[tree.group].iter().all(|&node| node == nodes[rank]));
        for child in tree.children {
            assert_eq!(Tree::new(nodes, child).parent, Some(rank));
            walk(nodes, child, order);
        }
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn a_walk_from_the_root_meets_every_rank_in_order(
            nodes in prop::collection::vec(0..3u64, 1..70)
        ) {
            let mut order = Vec::new();
            walk(&nodes, 0, &mut order);
            prop_assert_eq!(order, (0..nodes.len()).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_thousand_nodes_make_a_shallow_tree() {
        let nodes: Vec<u64> = (0..1024).collect();
        assert_eq!(Tree::new(&nodes, 0).children.len(), 10);
        let ancestors = std::iter::successors(Some(1023), |&rank| Tree::new(&nodes, rank).parent);
        assert_eq!(ancestors.count(), 11);
    }
}
