//! Decides which placed ops share a launch.

use petgraph::graph::DiGraph;
use smallvec::SmallVec;

use super::dependences::{Dependences, Inputs};
use crate::prelude::*;
use crate::support::table_order::string_map_order;

pub struct Group {
    pub device: Attr,
    /// Positions in the block, in order.
    pub members: Vec<usize>,
}

/// The group of one device that can still grow.
struct Open {
    members: Vec<usize>,
    /// The device's last op in the block. Past it, what needs the group no longer matters.
    last_op: usize,
    /// The other devices with an op that needs a value of this group.
    feeds: HashSet<usize>,
}

/// The groups, in the order in which to make their launches.
pub fn group(ir: &Ir, graph: &Dependences, devices: &[Option<Attr>]) -> Vec<Group> {
    let mut grouper = Grouper::default();
    let last_ops: HashMap<Option<Attr>, usize> = devices.iter().copied().zip(0..).collect();
    for (position, (inputs, &device)) in graph.inputs.iter().zip(devices).enumerate() {
        grouper.add(position, inputs, device, last_ops[&device]);
    }
    let Grouper { mut open, mut closed, .. } = grouper;
    for device in string_map_order(ir, open.keys().copied()) {
        closed.entry(device).or_default().push(std::mem::take(&mut open[&device].members));
    }
    let mut groups = Vec::new();
    for device in string_map_order(ir, closed.keys().copied()) {
        groups.extend(closed[&device].drain(..).map(|members| Group { device, members }));
    }
    break_cycles(graph, groups)
}

/// Adds each op to its device's latest group if it can, by TensorFlow's rule. Devices go by their index in `open`.
#[derive(Default)]
struct Grouper {
    open: IndexMap<Attr, Open>,
    closed: IndexMap<Attr, Vec<Vec<usize>>>,
    /// For each op so far, its device.
    placed_on: Vec<Option<usize>>,
    /// For each op so far, the devices whose then open group it is in or needs a value of.
    needs: Vec<SmallVec<[u32; 4]>>,
}

impl Grouper {
    fn add(&mut self, position: usize, inputs: &Inputs, device: Option<Attr>, last_op: usize) {
        let producers = inputs.operands.iter().chain(&inputs.captures).filter(|&&producer| producer < position);
        let mut needs: SmallVec<[u32; 4]> = producers.flat_map(|&producer| self.open_needs(producer)).collect();
        needs.sort_unstable();
        needs.dedup();
        needs.retain(|other| self.open[*other as usize].last_op > position);
        let placed_on = device.map(|device| self.place(position, inputs, device, last_op));
        if let Some(own) = placed_on {
            needs.retain(|other| *other as usize != own);
            needs.iter().for_each(|&other| _ = self.open[other as usize].feeds.insert(own));
            needs.push(own as u32);
        }
        self.placed_on.push(placed_on);
        self.needs.push(needs);
    }

    /// A group that began after the op is not the one that it needed.
    fn open_needs(&self, op: usize) -> impl Iterator<Item = u32> {
        self.needs[op].iter().copied().filter(move |&device| self.open[device as usize].members[0] <= op)
    }

    fn place(&mut self, position: usize, inputs: &Inputs, device: Attr, last_op: usize) -> usize {
        if let Some(index) = self.open.get_index_of(&device).filter(|&index| self.can_join(position, inputs, index)) {
            self.open[index].members.push(position);
            return index;
        }
        let (index, full) =
            self.open.insert_full(device, Open { members: vec![position], last_op, feeds: HashSet::default() });
        if let Some(full) = full {
            self.closed.entry(device).or_default().push(full.members);
        }
        index
    }

    fn can_join(&self, position: usize, inputs: &Inputs, device: usize) -> bool {
        let group = &self.open[device];
        let waits_for_group = |&producer: &usize| match self.placed_on[producer] {
            Some(other) if other == device => false,
            Some(other) if group.feeds.contains(&other) && self.open[other].members[0] <= producer => true,
            _ => self.open_needs(producer).any(|needed| needed as usize == device),
        };
        inputs.effects.last() <= group.members.last()
            && !inputs.operands.iter().filter(|&&producer| producer < position).any(waits_for_group)
    }
}

/// The rule above misses some dependences, so groups can end up waiting for each other. Each group on such a cycle is
/// cut into runs that no other op of the cycle interrupts. Since ops only wait for earlier ones, runs form no cycle.
fn break_cycles(graph: &Dependences, groups: Vec<Group>) -> Vec<Group> {
    let mut leaders: Vec<u32> = (0..graph.ops.len() as u32).collect();
    for group in &groups {
        group.members.iter().for_each(|&member| leaders[member] = group.members[0] as u32);
    }
    let leaders = &leaders;
    let edges = graph.inputs.iter().zip(leaders).flat_map(|(inputs, &to)| {
        inputs.operands.iter().chain(&inputs.captures).chain(&inputs.effects).map(move |&from| (leaders[from], to))
    });
    let mut cycle_of = HashMap::default();
    let components =
        petgraph::algo::kosaraju_scc(&DiGraph::<(), ()>::from_edges(edges.filter(|(from, to)| from != to)));
    for (cycle, nodes) in components.iter().enumerate().filter(|(_, nodes)| nodes.len() > 1) {
        cycle_of.extend(nodes.iter().map(|node| (node.index() as u32, cycle)));
    }

    let (mut latest, mut starts_run) = (HashMap::default(), HashSet::default());
    for (position, leader) in leaders.iter().enumerate() {
        if cycle_of.get(leader).is_some_and(|&cycle| latest.insert(cycle, leader) != Some(leader)) {
            starts_run.insert(position);
        }
    }
    let runs = groups.iter().flat_map(|&Group { device, ref members }| {
        members.chunk_by(|_, next| !starts_run.contains(next)).map(move |run| Group { device, members: run.to_vec() })
    });
    runs.collect()
}
