//! The flags that time shapes of request, which `bench` and `eval` share.

use hunch_eval::bench::Shapes;

#[derive(clap::Args)]
#[command(next_help_heading = "Shapes")]
pub struct ShapeArgs {
    /// First time these shapes of request, each as its state's tokens and its questions: cold and warm, with their
    /// peak memory. TOKENS+STEP is a trace that grows by a step a request
    /// [default with no list: 128x21,3000x16,32000x1,32000x16,28000+200x16]
    #[arg(long, env = "HUNCH_SHAPES", value_name = "TOKENSxQUESTIONS,...", num_args = 0..=1, default_missing_value = "yes")]
    shapes: Option<Shapes>,
    /// The process whose memory --shapes samples, for a server that was already running on this machine
    #[arg(long, env = "HUNCH_SERVER_PID", value_name = "PID", requires = "shapes")]
    server_pid: Option<u32>,
}

impl ShapeArgs {
    pub fn shapes(&self) -> Shapes {
        self.shapes.clone().unwrap_or_default()
    }

    /// The server's process, if it is known. `is_own` says that the server is a thread of this one.
    pub fn server_process(&self, is_own: bool) -> Option<u32> {
        if !is_own {
            return self.server_pid;
        }
        if self.server_pid.is_some() {
            eprintln!("warning: the run has started its own server, so --server-pid is not used.");
        }
        Some(std::process::id())
    }
}
