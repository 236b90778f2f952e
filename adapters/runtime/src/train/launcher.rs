//! Which member of a cluster this process is: from flags, or from the variables of whatever launched it.

use oarlock_core::cluster::Role;
use oarlock_core::{Result, error};

use crate::Job;

/// Each launcher's variable of the rank, and that of the size if it sets one. The innermost launcher comes first.
const LAUNCHERS: [(&str, Option<&str>); 5] = [
    ("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
    ("PMI_RANK", Some("PMI_SIZE")),
    // A batch script has SLURM_PROCID too, but only a task of `srun` has the step's size.
    ("SLURM_PROCID", Some("SLURM_STEP_NUM_TASKS")),
    ("PMIX_RANK", None),
    ("JOB_COMPLETION_INDEX", None),
];

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(crate) fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Place {
    pub(super) role: Role,
    pub(super) rank: usize,
    pub(super) servers: usize,
    pub(super) workers: usize,
    pub(super) coordinator: String,
    /// The address that the launcher gave this member.
    pub(super) listen: Option<String>,
}

impl Place {
    pub(super) fn find(job: &Job, variables: Variables<'_>) -> Result<Option<Self>> {
        let place = match &job.coordinator {
            Some(coordinator) => Self::under(job, coordinator, variables)?,
            None if variables("TRAINING_ROLE").is_some() => Self::under_paddle(job, variables)?,
            None => {
                job.refuse_unless(false, &["role", "rank", "listen", "advertise"], "needs --coordinator HOST:PORT")?;
                let is_cluster = job.servers.is_some() || job.workers.is_some();
                return match launched(variables)? {
                    Some((name, _, Some(size))) if size > 1 && is_cluster => Err(error!(
                        Usage,
                        "{name} says that {size} processes were launched; add --coordinator HOST:PORT so that they find each other"
                    )),
                    _ => Ok(None),
                };
            }
        };
        match if place.role == Role::Server { place.servers } else { place.workers } {
            count if place.rank >= count => Err(error!(
                Usage,
                "there is no {0} {1}: the job has {count} {0}s, counted from 0", place.role, place.rank
            )),
            _ => Ok(Some(place)),
        }
    }

    fn under(job: &Job, coordinator: &str, variables: Variables<'_>) -> Result<Self> {
        let (Some(servers), Some(workers)) = (job.servers, job.workers) else {
            return Err(error!(Usage, "--coordinator needs both --servers and --workers"));
        };
        if coordinator.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok()).is_none_or(|port| port == 0) {
            return Err(error!(Usage, "--coordinator takes HOST:PORT, such as node1:7164, not `{coordinator}`"));
        }
        let (role, rank) = match (job.role, job.rank) {
            (Some(role), Some(rank)) => (role, rank),
            (None, None) => {
                let launched = launched(variables)?;
                let (name, rank, size) = launched.ok_or_else(|| error!(Usage, "--coordinator needs --role and --rank, unless mpirun, srun or an Indexed Job starts the command"))?;
                let members = servers.saturating_add(workers);
                match size {
                    Some(size) if size != members => {
                        return Err(error!(
                            Usage,
                            "{size} processes were launched, but --servers {servers} and --workers {workers} make {members}"
                        ));
                    }
                    None if rank >= members => {
                        return Err(error!(
                            Usage,
                            "{name} is {rank}, so at least {} processes were launched, but --servers {servers} and --workers {workers} make {members}",
                            rank + 1
                        ));
                    }
                    _ if rank < servers => (Role::Server, rank),
                    _ => (Role::Worker, rank - servers),
                }
            }
            _ => return Err(error!(Usage, "--role and --rank go together")),
        };
        let listen = (role == Role::Server && rank == 0).then(|| coordinator.to_owned());
        Ok(Self { role, rank, servers, workers, coordinator: coordinator.into(), listen })
    }

    fn under_paddle(job: &Job, variables: Variables<'_>) -> Result<Self> {
        job.refuse_unless(false, &["role", "rank"], "contradicts TRAINING_ROLE, unless --coordinator is given too")?;
        let text = |name| variables(name).ok_or_else(|| error!(Usage, "TRAINING_ROLE is set, but {name} is not"));
        let count = |name| number(name, &text(name)?);
        let list = text("PADDLE_PSERVERS_IP_PORT_LIST")?;
        let addresses: Vec<&str> = list.split(',').map(str::trim).filter(|address| !address.is_empty()).collect();
        let (servers, workers) = (addresses.len(), count("PADDLE_TRAINERS_NUM")?);
        if job.servers.is_some_and(|given| given != servers)
            || job.workers.is_some_and(|given| given != workers)
            || servers == 0
        {
            let [given_servers, given_workers] = [job.servers.unwrap_or(servers), job.workers.unwrap_or(workers)];
            return Err(error!(
                Usage,
                "Paddle's variables give {servers} servers and {workers} workers, but the job has {given_servers} and {given_workers}"
            ));
        }
        let (role, rank, listen) = match text("TRAINING_ROLE")?.as_str() {
            "TRAINER" => (Role::Worker, count("PADDLE_TRAINER_ID")?, None),
            "PSERVER" => {
                let (ip, port) = (text("POD_IP")?, text("PADDLE_PORT")?);
                let own = format!("{ip}:{port}");
                let rank_of = |own: &str| addresses.iter().position(|address| address.replace(['[', ']'], "") == own);
                // Given a list on 127.0.0.1, Paddle's launcher still sets POD_IP to the address of the host's name.
                let rank = rank_of(&own).or_else(|| rank_of(&format!("127.0.0.1:{port}"))).ok_or_else(|| {
                    error!(Usage, "POD_IP and PADDLE_PORT give {own}, which is not in PADDLE_PSERVERS_IP_PORT_LIST")
                })?;
                (Role::Server, rank, Some(addresses[rank].to_owned()))
            }
            other => return Err(error!(Usage, "TRAINING_ROLE is `{other}`; it must be PSERVER or TRAINER")),
        };
        Ok(Self { role, rank, servers, workers, coordinator: addresses[0].into(), listen })
    }
}

/// The launcher's variable, with this process's rank and the number of processes.
fn launched(variables: Variables<'_>) -> Result<Option<(&'static str, usize, Option<usize>)>> {
    for (name, size_name) in LAUNCHERS {
        let size = size_name.and_then(|name| Some((name, variables(name)?)));
        if let Some(rank) = variables(name).filter(|_| size.is_some() == size_name.is_some()) {
            return Ok(Some((name, number(name, &rank)?, size.map(|(name, size)| number(name, &size)).transpose()?)));
        }
    }
    Ok(None)
}

/// This process's share of the CPUs, where a launcher tells it but may not enforce it.
pub(crate) fn granted_cpus(variables: Variables<'_>, machine_cpus: fn() -> usize) -> Option<usize> {
    let count = |name| variables(name)?.trim().parse::<usize>().ok().filter(|&count| count > 0);
    let under_mpi = count("OMPI_COMM_WORLD_LOCAL_SIZE").or_else(|| count("MPI_LOCALNRANKS"));
    let neighbours = under_mpi.or_else(|| Some(variables("SLURM_GTIDS")?.split(',').count()));
    let on_node = count("SLURM_CPUS_ON_NODE").or_else(|| neighbours.map(|_| machine_cpus()).filter(|&cpus| cpus > 0));
    count("SLURM_CPUS_PER_TASK").or(on_node.map(|cpus| (cpus / neighbours.unwrap_or(1)).max(1)))
}

fn number(name: &str, text: &str) -> Result<usize> {
    text.trim()
        .parse::<u32>()
        .map(|number| number as usize)
        .map_err(|_| error!(Usage, "{name} is `{text}`, which is no number"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    type Pairs<'a> = &'a [(&'a str, &'a str)];

    const WITH_SIZE: [(&str, &str); 3] = [
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ];
    const WITHOUT_SIZE: [&str; 2] = ["PMIX_RANK", "JOB_COMPLETION_INDEX"];
    const PADDLE: Pairs<'_> =
        &[("PADDLE_PSERVERS_IP_PORT_LIST", "10.0.0.1:80,10.0.0.1:81,[fd00::2]:80"), ("PADDLE_TRAINERS_NUM", "4")];

    fn lookup(pairs: Pairs<'_>) -> impl Fn(&str) -> Option<String> {
        |name| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
    }

    fn member(job: &Job, variables: Pairs<'_>) -> Option<(Role, usize)> {
        Place::find(job, &lookup(variables)).unwrap().map(|place| (place.role, place.rank))
    }

    fn refusal(job: &Job, variables: Pairs<'_>) -> String {
        let error = Place::find(job, &lookup(variables)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage);
        error.message().into()
    }

    fn job() -> Job {
        Job::new().servers(2).workers(3).coordinator("node1:7164")
    }

    #[test]
    fn every_launchers_ranks_are_servers_first() {
        let members = [(Role::Server, 0), (Role::Server, 1), (Role::Worker, 0), (Role::Worker, 1), (Role::Worker, 2)];
        for (rank, expected) in ["0", "1", "2", "3", "4"].into_iter().zip(members) {
            for (name, size) in WITH_SIZE {
                assert_eq!(member(&job(), &[(name, rank), (size, "5")]), Some(expected), "{name}");
            }
            for name in WITHOUT_SIZE {
                assert_eq!(member(&job(), &[(name, rank)]), Some(expected), "{name}");
            }
        }
    }

    #[test]
    fn another_size_is_refused_with_both_numbers() {
        for (name, size) in WITH_SIZE {
            for count in ["4", "6"] {
                assert_eq!(
                    refusal(&job(), &[(name, "0"), (size, count)]),
                    format!("{count} processes were launched, but --servers 2 and --workers 3 make 5")
                );
            }
        }
        for name in WITHOUT_SIZE {
            assert_eq!(
                refusal(&job(), &[(name, "5")]),
                format!("{name} is 5, so at least 6 processes were launched, but --servers 2 and --workers 3 make 5")
            );
        }
    }

    #[test]
    fn flags_beat_the_innermost_launcher_which_beats_the_others() {
        let nested = [
            ("OMPI_COMM_WORLD_RANK", "3"),
            ("OMPI_COMM_WORLD_SIZE", "5"),
            ("SLURM_PROCID", "1"),
            ("SLURM_STEP_NUM_TASKS", "2"),
            ("JOB_COMPLETION_INDEX", "0"),
        ];
        assert_eq!(member(&job(), &nested), Some((Role::Worker, 1)));
        assert_eq!(member(&job().role(Role::Server).rank(1), &nested), Some((Role::Server, 1)));
    }

    #[test]
    fn a_place_that_is_half_given_is_refused() {
        let launched = [("PMI_RANK", "0"), ("PMI_SIZE", "5")];
        for (job, variables, words) in [
            (Job::new().servers(2).workers(3), &launched[..], "add --coordinator"),
            (Job::new().workers(3).coordinator("node1:7164"), &launched, "both --servers and --workers"),
            (job().coordinator("node1"), &launched, "HOST:PORT"),
            (job(), &[], "needs --role and --rank"),
            (job().rank(0), &[], "go together"),
            (job().role(Role::Worker).rank(3), &[], "there is no worker 3"),
            (job(), &[("JOB_COMPLETION_INDEX", "-1")], "JOB_COMPLETION_INDEX is `-1`"),
            (job(), &[("PMI_RANK", "0"), ("PMI_SIZE", "five")], "PMI_SIZE is `five`"),
        ] {
            let message = refusal(&job, variables);
            assert!(message.contains(words), "{message}");
        }
    }

    #[test]
    fn a_batch_script_and_a_sweep_are_no_members() {
        assert_eq!(member(&Job::new().servers(1).workers(2), &[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "3")]), None);
        assert_eq!(member(&Job::new(), &[("SLURM_PROCID", "2"), ("SLURM_STEP_NUM_TASKS", "3")]), None);
    }

    #[test]
    fn paddles_variables_give_the_whole_place() {
        let server = |ip, port| vec![("TRAINING_ROLE", "PSERVER"), ("POD_IP", ip), ("PADDLE_PORT", port)];
        for (own, role, rank, listen) in [
            (server("10.0.0.1", "81"), Role::Server, 1, Some("10.0.0.1:81")),
            (server("fd00::2", "80"), Role::Server, 2, Some("[fd00::2]:80")),
            (vec![("TRAINING_ROLE", "TRAINER"), ("PADDLE_TRAINER_ID", "3")], Role::Worker, 3, None),
        ] {
            let (coordinator, listen) = ("10.0.0.1:80".into(), listen.map(String::from));
            let expected = Place { role, rank, servers: 3, workers: 4, coordinator, listen };
            assert_eq!(Place::find(&Job::new(), &lookup(&[PADDLE, &own].concat())), Ok(Some(expected)));
        }
    }

    #[test]
    fn a_paddle_server_on_loopback_is_ranked_by_its_port() {
        let variables = [
            ("TRAINING_ROLE", "PSERVER"),
            ("PADDLE_PSERVERS_IP_PORT_LIST", "127.0.0.1:80,127.0.0.1:81"),
            ("PADDLE_TRAINERS_NUM", "1"),
            ("POD_IP", "10.0.0.1"),
            ("PADDLE_PORT", "81"),
        ];
        assert_eq!(member(&Job::new(), &variables), Some((Role::Server, 1)));
    }

    #[test]
    fn paddles_variables_must_fit_the_job_and_each_other() {
        let trainer = |id| vec![("TRAINING_ROLE", "TRAINER"), ("PADDLE_TRAINER_ID", id)];
        let stranger = vec![("TRAINING_ROLE", "PSERVER"), ("POD_IP", "10.0.0.9"), ("PADDLE_PORT", "80")];
        for (job, own, words) in [
            (Job::new().workers(2), trainer("0"), "3 servers and 4 workers, but the job has 3 and 2"),
            (Job::new().servers(1), trainer("0"), "3 servers and 4 workers, but the job has 1 and 4"),
            (Job::new(), trainer("4"), "there is no worker 4"),
            (Job::new(), stranger, "10.0.0.9:80, which is not in"),
            (Job::new(), vec![("TRAINING_ROLE", "TRAINER")], "PADDLE_TRAINER_ID is not"),
            (Job::new(), vec![("TRAINING_ROLE", "HETER_TRAINER")], "must be PSERVER or TRAINER"),
        ] {
            let message = refusal(&job, &[PADDLE, &own].concat());
            assert!(message.contains(words), "{message}");
        }
    }

    #[test]
    fn members_on_one_machine_share_its_cpus() {
        for (variables, expected) in [
            (&[][..], None),
            (&[("OMPI_COMM_WORLD_LOCAL_SIZE", "4")], Some(16)),
            (&[("MPI_LOCALNRANKS", "100")], Some(1)),
            (&[("SLURM_CPUS_ON_NODE", "12")], Some(12)),
            (&[("SLURM_CPUS_ON_NODE", "12"), ("SLURM_GTIDS", "4,5,6")], Some(4)),
            (&[("SLURM_CPUS_ON_NODE", "12"), ("SLURM_GTIDS", "0"), ("OMPI_COMM_WORLD_LOCAL_SIZE", "2")], Some(6)),
            (&[("SLURM_CPUS_ON_NODE", "12"), ("SLURM_CPUS_PER_TASK", "3")], Some(3)),
        ] {
            assert_eq!(granted_cpus(&lookup(variables), || 64), expected, "{variables:?}");
        }
    }
}
