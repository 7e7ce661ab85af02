//! The workers that have been heard from lately, and which jobs each can take.

use std::{
    collections::HashMap,
    fmt,
    time::{Duration, Instant},
};

use gantry_schema::{
    Fingerprint, Heartbeat, Job, Partition, QueueOrder, Tool, Toolchain, WorkerId, WorkerState, WorkerStatus,
};
use gantry_worker::FINGERPRINT;

/// The jobs that the same workers can run. Each class has a subject and a consumer of its own.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Class {
    pub partition: Partition,
    pub toolchain: Option<Toolchain>,
}

impl Class {
    pub fn of(job: &Job) -> Self {
        Self { partition: job.partition, toolchain: job.toolchain.clone() }
    }

    pub fn name(&self) -> String {
        match &self.toolchain {
            None => format!("{}-native-{FINGERPRINT:.16}", self.partition),
            Some(Toolchain { tool, fingerprint }) => {
                // A command may be named like a built-in tool.
                let kind = if let Tool::Command(_) = tool { "command-" } else { "" };
                format!("{}-{kind}{tool}-{:.16}", self.partition, fingerprint.digest())
            }
        }
    }

    pub fn order(&self) -> QueueOrder {
        QueueOrder { name: self.name(), native: self.toolchain.is_none() }
    }
}

/// The worker that its jobs need.
impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a {} worker with ", self.partition)?;
        match &self.toolchain {
            None => write!(f, "Gantry build {FINGERPRINT:.12}"),
            Some(Toolchain { tool, fingerprint: Fingerprint { software, flags, hardware } }) => {
                let parts: Vec<&str> = [software, flags, hardware]
                    .into_iter()
                    .filter(|part| !part.is_empty())
                    .map(String::as_str)
                    .collect();
                write!(f, "{tool} ({})", parts.join(", "))
            }
        }
    }
}

#[derive(Default)]
pub struct Roster(HashMap<WorkerId, Worker>);

pub struct Worker {
    pub said: Heartbeat,
    pub classes: Vec<Class>,
    pub jobs_done: u64,
    heard: Instant,
}

impl Roster {
    pub fn hear(&mut self, id: WorkerId, mut said: Heartbeat) -> &Worker {
        let mut classes = Vec::new();
        if said.build == FINGERPRINT {
            for &partition in Partition::ALL.iter().filter(|partition| said.partitions.contains(partition)) {
                let toolchains = [None].into_iter().chain(said.toolchains.iter().cloned().map(Some));
                classes.extend(toolchains.map(|toolchain| Class { partition, toolchain }));
            }
        } else {
            said.state = WorkerState::OtherBuild;
        }
        let earlier = self.0.remove(&id);
        if earlier.as_ref().is_none_or(|earlier| earlier.said.state != said.state) {
            log::info!("worker {} is {}", said.name, said.state);
        }
        let jobs_done = earlier.map_or(0, |earlier| earlier.jobs_done);
        self.0.entry(id).or_insert(Worker { said, classes, jobs_done, heard: Instant::now() })
    }

    pub fn get_mut(&mut self, id: WorkerId) -> Option<&mut Worker> {
        self.0.get_mut(&id)
    }

    pub fn remove(&mut self, id: WorkerId) {
        self.0.remove(&id).inspect(|worker| log::info!("worker {} has left", worker.said.name));
    }

    pub fn forget_silent(&mut self, lease: Duration) {
        for (_, worker) in self.0.extract_if(|_, worker| worker.heard.elapsed() > lease) {
            log::warn!("worker {} has fallen silent", worker.said.name);
        }
    }

    /// How many slots are ready for each class that any worker has.
    pub fn slots(&self) -> HashMap<&Class, u32> {
        let mut slots = HashMap::new();
        for worker in self.0.values() {
            worker.classes.iter().for_each(|class| *slots.entry(class).or_default() += worker.ready_slots());
        }
        slots
    }

    pub fn total_slots(&self) -> usize {
        self.0.values().map(|worker| worker.ready_slots() as usize).sum()
    }

    /// The installation of `tool` that most of the partition's slots have.
    pub fn commonest(&self, tool: &Tool, partition: Partition) -> Option<Fingerprint> {
        let offers = self.slots().into_iter().filter(|(class, slots)| class.partition == partition && *slots > 0);
        let offers = offers.filter_map(|(class, slots)| Some((slots, class.toolchain.as_ref()?)));
        let offers = offers.filter(|(_, toolchain)| toolchain.tool == *tool);
        let (_, toolchain) = offers.max_by_key(|(slots, toolchain)| (*slots, toolchain.fingerprint.digest()))?;
        Some(toolchain.fingerprint.clone())
    }

    pub fn status(&self, busy: impl Fn(WorkerId) -> usize) -> Vec<WorkerStatus> {
        let workers = self.0.iter().map(|(&id, Worker { said, jobs_done, .. })| WorkerStatus {
            name: said.name.clone(),
            state: said.state,
            partitions: said.partitions.clone(),
            tools: said.toolchains.iter().map(|toolchain| toolchain.tool.to_string()).collect(),
            slots: said.slots,
            busy: busy(id) as u32,
            jobs_done: *jobs_done,
        });
        let mut workers: Vec<_> = workers.collect();
        workers.sort_by(|a, b| a.name.cmp(&b.name));
        workers
    }
}

impl Worker {
    fn ready_slots(&self) -> u32 {
        if self.said.state == WorkerState::Ready { self.said.slots } else { 0 }
    }
}
