//! The client's side of one session: sends the request, uploads what is asked for, and writes the outputs.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use anyhow::{Result, bail};
use futures_util::{StreamExt, stream::FuturesUnordered};
use gantry_schema::{
    Artifact, BuildMessage, Diagnostic, Event, EventKind, Held, ModuleRecord, SessionId, SessionRecord, Status,
};
use reqwest::Method;

use super::{download::Download, plan::Plan, progress::Progress, remote::Remote};
use crate::{
    client::{
        Client,
        messages::{Item, Messages},
    },
    exit::{self, Exit, Failure},
    interrupt::Interrupts,
};

/// How long the stream has to explain why an upload or a cancellation did not get through.
const LAST_WORD: Duration = Duration::from_secs(2);

/// What the client has learnt of a session, however far it got.
#[derive(Default)]
pub struct Outcome {
    pub record: Option<SessionRecord>,
    /// Modules that were built, but whose outputs could not be written.
    pub unwritten: BTreeSet<u32>,
    pub written: Vec<Held>,
    /// Modules whose end has been reported.
    pub announced: BTreeSet<u32>,
    /// Whether the session has ended, and its trace is for the client to export.
    pub needs_tracing: bool,
    download: Option<Download>,
}

pub async fn run(
    client: &Client,
    plan: &Plan,
    progress: &mut Progress,
    interrupts: &mut Interrupts,
) -> (Exit, Outcome) {
    let mut outcome = Outcome::default();
    let exit = match client.server() {
        Some(_) => Remote { client, plan, progress, outcome: &mut outcome, outputs: true }.build(interrupts).await,
        None => outcome.follow(client, plan, progress, interrupts).await,
    };
    progress.clear();
    outcome.download = None;
    (exit.unwrap_or_else(|error| exit::report(&error)), outcome)
}

impl Outcome {
    async fn follow(
        &mut self,
        client: &Client,
        plan: &Plan,
        progress: &mut Progress,
        interrupts: &mut Interrupts,
    ) -> Result<Exit> {
        client.inputs.lend(plan.inputs());
        let mut messages = tokio::select! {
            response = client.send(client.request(Method::POST, "/v1/builds").json(&plan.request)) => Messages::new(response?),
            () = interrupts.next() => return Ok(Exit::Cancelled),
        };
        // A refusal needs no handling here, since the stream says what became of the session.
        let send = async |request| match client.send_once(request).await {
            Err(error) if error.is::<reqwest::Error>() => {
                tokio::time::sleep(LAST_WORD).await;
                Err(error.context("lost touch with the coordinator"))
            }
            _ => Ok(()),
        };
        let mut errands = FuturesUnordered::new();
        let mut cancelling = false;
        loop {
            let item = tokio::select! {
                biased;
                () = interrupts.next() => {
                    // Hanging up cancels too, only without word of it.
                    let Some(record) = self.record.as_ref().filter(|_| !cancelling) else { return Ok(Exit::Cancelled) };
                    errands.push(send(client.request(Method::POST, &format!("/v1/sessions/{}/cancel", record.session))));
                    cancelling = true;
                    continue;
                }
                () = progress.tick() => continue,
                item = messages.next() => item?,
                Some(sent) = errands.next() => {
                    sent?;
                    continue;
                }
            };
            if let (Item::Message(BuildMessage::InputWanted { module }), Some(session)) = (&item, self.session()) {
                let path = format!("/v1/sessions/{session}/inputs/{module}");
                errands.push(send(client.request(Method::PUT, &path).body(plan.module(*module)?.0.bytes.clone())));
            } else if let Some(exit) = self.receive(item, plan, progress)? {
                return Ok(exit);
            }
        }
    }

    pub fn session(&self) -> Option<SessionId> {
        self.record.as_ref().map(|record| record.session)
    }

    /// Gives the exit code at the last message.
    pub fn receive(&mut self, item: Item, plan: &Plan, progress: &mut Progress) -> Result<Option<Exit>> {
        let mut exit = None;
        match item {
            Item::Message(message) => exit = self.hear(message, plan, progress)?,
            Item::Piece(piece) => self.download.iter_mut().for_each(|download| download.add(&piece)),
        }
        if let Some(download) = self.download.take_if(|download| download.is_complete()) {
            self.note(download.module, download.finish(), progress);
        }
        Ok(exit)
    }

    fn hear(&mut self, message: BuildMessage, plan: &Plan, progress: &mut Progress) -> Result<Option<Exit>> {
        match (message, &self.record) {
            (BuildMessage::Event(event), _) => self.apply(&event, plan, progress),
            (BuildMessage::Snapshot(record), _) => self.catch_up(*record, plan, progress),
            (BuildMessage::Heartbeat, _) => {}
            (BuildMessage::Output { module, artifact }, _) => {
                self.download = Some(Download::start(plan, module, artifact, None));
            }
            (BuildMessage::CompressedOutput { module, artifact, size }, _) => {
                self.download = Some(Download::start(plan, module, artifact, Some(size)));
            }
            (BuildMessage::Evicted { module, artifact }, _) => {
                let gone = Failure::new(Exit::Infrastructure, format!("{} has left the cache", artifact.name));
                self.note(module, Err(gone.hint("build it again").into()), progress);
            }
            (BuildMessage::Closed { fault, traced }, Some(record)) => {
                self.needs_tracing = !traced;
                return Ok(Some(match record.status {
                    Status::Cancelled => Exit::Cancelled,
                    _ if !self.unwritten.is_empty() => Exit::Infrastructure,
                    Status::Succeeded => Exit::Done,
                    _ => fault.map_or(Exit::Infrastructure, Exit::from),
                }));
            }
            _ => bail!("the coordinator's answer did not begin with a session"),
        }
        Ok(None)
    }

    fn note(&mut self, module: u32, written: Result<Artifact>, progress: &Progress) {
        match written {
            Ok(artifact) => self.written.push(Held { name: artifact.name, digest: artifact.blob.digest }),
            Err(error) => {
                progress.suspend(|| exit::report(&error));
                self.unwritten.insert(module);
            }
        }
    }

    fn apply(&mut self, event: &Event, plan: &Plan, progress: &mut Progress) {
        if let EventKind::SessionStarted(start) = &event.kind {
            self.record = Some(SessionRecord::new((**start).clone(), event.at_us));
        }
        let Some(record) = &mut self.record else { return };
        record.apply(event);
        match &event.kind {
            // A restarted server goes through every module again.
            EventKind::Diagnostic { module: Some(module), .. } if self.announced.contains(module) => {}
            EventKind::Diagnostic { diagnostic, .. } => progress.diagnostic(diagnostic),
            EventKind::StageStarted { module, name, .. } => progress.working_on(record, *module, name),
            EventKind::ModuleFinished { module, .. } => self.announce(*module, plan, progress),
            _ => {}
        }
    }

    /// Says what happened while the client was not listening.
    fn catch_up(&mut self, record: SessionRecord, plan: &Plan, progress: &mut Progress) {
        let earlier = self.record.take();
        let known: HashMap<_, _> = earlier.iter().flat_map(diagnostics_by_module).collect();
        for (module, diagnostics) in diagnostics_by_module(&record) {
            let is_new = |diagnostic: &&Diagnostic| known.get(&module).is_none_or(|known| !known.contains(diagnostic));
            diagnostics.iter().filter(is_new).for_each(|diagnostic| progress.diagnostic(diagnostic));
        }
        let has_finished = |module: &&ModuleRecord| matches!(module.status, Status::Succeeded | Status::Failed);
        let finished: Vec<_> = record.modules.iter().filter(has_finished).map(|module| module.id).collect();
        self.record = Some(record);
        finished.into_iter().for_each(|module| self.announce(module, plan, progress));
    }

    fn announce(&mut self, module: u32, plan: &Plan, progress: &mut Progress) {
        if let Some(record) = self.record.as_ref().filter(|_| self.announced.insert(module)) {
            let written = plan.module(module).ok().filter(|_| !self.unwritten.contains(&module));
            progress.module_finished(record, module, written.map(|(module, _)| &*module.output));
        }
    }
}

fn diagnostics_by_module(record: &SessionRecord) -> impl Iterator<Item = (Option<u32>, &[Diagnostic])> {
    let modules = record.modules.iter().map(|module| (Some(module.id), &module.diagnostics[..]));
    modules.chain([(None, &record.diagnostics[..])])
}
