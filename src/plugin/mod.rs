//! `kubectl attachments`: explains a stuck volume, and drives one by hand.
//!
//! [`cluster`] reads a [`snapshot`], [`decide`] judges it, and [`commands`] and [`mount`] act and print.

mod cli;
mod cluster;
mod commands;
mod completion;
mod decide;
mod exit;
mod links;
mod mount;
mod objects;
mod preflight;
mod snapshot;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;

use self::{
    cli::{Cli, Command},
    cluster::Cluster,
};

/// Runs the kubectl plugin with the process's arguments.
pub fn run() -> ExitCode {
    if let Some(words) = completion::request() {
        return exit::report(completion::answer(&words));
    }
    let cli = Cli::from_arguments();
    let result = tokio::runtime::Builder::new_current_thread().enable_all().build().map(|runtime| {
        let result = runtime.block_on(dispatch(cli));
        // A name lookup or credential plugin that hangs must not delay the exit.
        runtime.shutdown_background();
        result
    });
    exit::report(result.unwrap_or_else(|error| Err(error.into())))
}

async fn dispatch(Cli { connection, command }: Cli) -> Result<()> {
    let cluster = Cluster::connect(&connection);
    match command {
        Command::List(list) => {
            commands::list(&cluster.await?.skipping_undecodable(), &list, connection.namespace.as_deref()).await
        }
        Command::Why(request) => commands::why(&cluster.await?.skipping_undecodable(), &request).await,
        Command::Status(request) => commands::status(&cluster.await?.skipping_undecodable(), &request).await,
        Command::Attach(request) => commands::attach(&cluster.await?, &request).await,
        Command::Detach(request) if request.force => {
            commands::detach(&cluster.await?.skipping_undecodable(), &request).await
        }
        Command::Detach(request) => commands::detach(&cluster.await?, &request).await,
        Command::Wait(request) => commands::wait(&cluster.await?, &request).await,
        Command::Retry(request) => commands::retry(&cluster.await?.skipping_undecodable(), &request).await,
        Command::Forget(pair) => commands::forget(&cluster.await?, &pair).await,
        Command::Preflight(request) => {
            preflight::preflight(&cluster.await?, &request, connection.namespace.as_deref()).await
        }
        Command::Mount(request) => mount::mount(&cluster.await?, &request).await,
        Command::Unmount(request) => mount::unmount(cluster, &request).await,
        Command::Completion { shell } => completion::script(shell),
    }
}
