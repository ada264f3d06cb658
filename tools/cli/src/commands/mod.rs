//! The subcommands.

mod broker;
mod browse;
mod decode;
mod perf;
mod publish;
mod reply;
mod request;
mod subscribe;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Perf(perf::Perf),
    #[command(name = "pub")]
    Publish(Box<publish::Publish>),
    #[command(name = "sub")]
    Subscribe(subscribe::Subscribe),
    Browse(browse::Browse),
    Request(Box<request::Request>),
    Reply(reply::Reply),
    Broker(broker::Broker),
    Decode(decode::Decode),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Perf(command) => command.run(),
            Self::Publish(command) => command.run(),
            Self::Subscribe(command) => command.run(),
            Self::Browse(command) => command.run(),
            Self::Request(command) => command.run(),
            Self::Reply(command) => command.run(),
            Self::Broker(command) => command.run(),
            Self::Decode(command) => command.run(),
        }
    }
}
