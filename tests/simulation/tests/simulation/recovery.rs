//! Single faults at chosen moments: what each costs, and what the user is told.

use std::rc::Rc;
use std::time::Duration;

use oarlock_core::ErrorKind;
use oarlock_core::cluster::{Role, Topology};
use oarlock_core::dataset::Shuffle;
use oarlock_core::model::{Directory, Record};
use oarlock_core::optimizer::{Method, Optimizer, Rule};
use oarlock_core::ports::{Clock, Service};
use oarlock_core::program::Preset;
use oarlock_core::store::Closing;
use oarlock_simulation::{Cluster, Data, Disk, Host, Job, Name, Network, World};

const SECOND: Duration = Duration::from_secs(1);

/// 100 steps, which take about four seconds on the network of a [`Stage`].
fn job() -> Job {
    let mut job = Job::new(Preset::Fm, &[], Data::new(0, &[800], None), 8, 4);
    job.plan.checkpoint_every = Some(10);
    job
}

struct Stage {
    world: Rc<World>,
    network: Rc<Network>,
    disk: Rc<Disk>,
}

fn stage(script: impl AsyncFnOnce(Stage) + 'static) {
    let world = World::new(0);
    let (network, disk) = (Network::new(&world, SECOND / 50, 2 * SECOND), Disk::new(&world));
    world.clone().run(async move { script(Stage { world, network, disk }).await });
}

impl Stage {
    fn cluster(&self, job: &Job, servers: usize, workers: usize) -> Rc<Cluster> {
        let mut topology = Topology::new(servers, workers);
        (topology.peer_timeout, topology.stall_timeout, topology.join_timeout) = (2 * SECOND, 10 * SECOND, 30 * SECOND);
        Rc::new(Cluster::new(&self.world, &self.network, &self.disk, job, topology))
    }

    fn start(&self, job: &Job, servers: usize, workers: usize) -> Rc<Cluster> {
        let cluster = self.cluster(job, servers, workers);
        for name in cluster.names() {
            cluster.start(name);
        }
        cluster
    }

    async fn undisturbed(&self, job: &Job) -> String {
        let cluster = Cluster::new(&self.world, &self.network, &Disk::new(&self.world), job, Topology::new(1, 1));
        Rc::new(cluster).complete().await.unwrap().digest()
    }

    async fn latest(&self) -> Record {
        Directory::new(&self.disk.mount(self.world.host())).latest().await.unwrap().unwrap()
    }
}

fn host_of(cluster: &Cluster, name: Name) -> Host {
    cluster.alive().into_iter().find(|alive| alive.1 == name).unwrap().0
}

async fn result_of(cluster: &Cluster) -> Record {
    cluster.ended().await;
    cluster.result().unwrap_or_else(|| panic!("{:?}", cluster.take_exits()))
}

#[test]
fn a_stuck_worker_is_named_in_time_while_the_others_keep_reporting() {
    stage(async |stage| {
        let cluster = stage.start(&job(), 1, 4);
        stage.world.sleep(SECOND).await;
        let stuck = host_of(&cluster, (Role::Worker, 2));
        stage.world.set_paused(stuck, true);
        // The others' reports come out of phase, so that the coordinator never has a quiet tick.
        let other = host_of(&cluster, (Role::Worker, 0));
        stage.world.set_paused(other, true);
        stage.world.sleep(SECOND * 3 / 10).await;
        stage.world.set_paused(other, false);
        stage.world.sleep(11 * SECOND).await;
        assert_eq!(cluster.losses().pop().unwrap().1, "worker 2 was lost: it was stuck for 10 s");
        cluster.kill(stuck);
        assert_eq!(result_of(&cluster).await.digest(), stage.undisturbed(&job()).await);
    });
}

#[test]
fn rows_that_are_lost_after_their_sender_is_done_cost_no_deadline() {
    stage(async |stage| {
        let mut job = job();
        // Worker 0 reads every row, so it waits for none.
        job.data = Data::new(0, &[800, 0], None);
        (job.plan.dealing.shuffle, job.plan.dealing.streams) = (Shuffle::Global, 2);
        let cluster = stage.start(&job, 1, 2);
        let [sender, receiver] = [0, 1].map(|rank| host_of(&cluster, (Role::Worker, rank)));
        while stage.network.traffic(|service, _, _| service == Service::Worker).messages == 0 {
            stage.world.sleep(SECOND / 1000).await;
        }
        stage.network.set_blocked(sender, receiver, true);
        stage.world.sleep(5 * SECOND).await;
        stage.network.set_blocked(sender, receiver, false);
        assert!(cluster.losses()[0].1.contains("the worker at worker 1"), "{:?}", cluster.losses());
        assert_eq!(result_of(&cluster).await.digest(), stage.undisturbed(&job).await);
    });
}

#[test]
fn members_do_not_take_an_earlier_finish_for_that_of_a_longer_job() {
    stage(async |stage| {
        let mut job = job();
        stage.cluster(&job, 1, 1).complete().await.unwrap();
        job.plan.epochs = 2;
        let cluster = stage.cluster(&job, 1, 2);
        let coordinator = cluster.start((Role::Server, 0));
        cluster.start((Role::Worker, 0));
        stage.world.sleep(SECOND).await;
        cluster.kill(coordinator);
        stage.world.sleep(5 * SECOND).await;
        assert!(cluster.take_exits().is_empty());
        cluster.start((Role::Server, 0));
        cluster.start((Role::Worker, 1));
        assert_eq!(result_of(&cluster).await.digest(), stage.undisturbed(&job).await);
    });
}

#[test]
fn owlqn_after_a_global_shuffle_is_the_same_on_any_number_of_workers() {
    stage(async |stage| {
        let mut job = Job::new(Preset::Lr, &[], Data::new(0, &[20, 9], None), 8, 4);
        (job.config.closing, job.config.optimizer) = (Closing::Accumulate, Optimizer::new(Rule::new(Method::Sgd, 0.0)));
        (job.plan.dealing.shuffle, job.plan.epochs) = (Shuffle::Global, 4);
        assert_eq!(result_of(&stage.start(&job, 2, 3)).await.digest(), stage.undisturbed(&job).await);
        assert!(stage.network.traffic(|service, _, _| service == Service::Worker).messages > 0);
    });
}

#[test]
fn a_worker_that_is_asked_to_stop_leaves_alone_and_without_a_recovery() {
    stage(async |stage| {
        let cluster = stage.start(&job(), 2, 2);
        stage.world.sleep(SECOND).await;
        cluster.ask_to_stop(host_of(&cluster, (Role::Worker, 0)));
        let record = result_of(&cluster).await;
        let failed: Vec<_> = cluster.take_exits().into_iter().filter(|exit| exit.result.is_err()).collect();
        assert_eq!((failed.len(), failed[0].name, record.recoveries()), (1, (Role::Worker, 0), 0));
        assert_eq!(record.digest(), stage.undisturbed(&job()).await);
    });
}

#[test]
fn a_stopped_job_commits_first_and_does_not_look_finished() {
    stage(async |stage| {
        let mut job = job();
        job.plan.checkpoint_every = None;
        let cluster = stage.start(&job, 2, 2);
        stage.world.sleep(SECOND).await;
        cluster.ask_to_stop(host_of(&cluster, (Role::Server, 0)));
        cluster.ended().await;
        let record = stage.latest().await;
        assert!(record.steps() > 0 && !record.is_finished());
        for exit in cluster.take_exits() {
            assert!(exit.result.unwrap_err().message().contains(&format!("step {} is committed", record.steps())));
        }
        assert_eq!(result_of(&stage.start(&job, 3, 1)).await.digest(), stage.undisturbed(&job).await);
    });
}

#[test]
fn the_member_that_never_comes_is_named_to_all() {
    stage(async |stage| {
        let cluster = stage.cluster(&job(), 2, 2);
        for name in [(Role::Worker, 1), (Role::Server, 0), (Role::Worker, 0)] {
            cluster.start(name);
        }
        cluster.ended().await;
        let errors: Vec<_> =
            cluster.take_exits().into_iter().map(|exit| exit.result.unwrap_err().to_string()).collect();
        assert_eq!(errors, ["server 1 did not join in 30 s"; 3]);
    });
}

#[test]
fn a_job_gives_up_after_five_recoveries_without_a_commit() {
    stage(async |stage| {
        let mut job = job();
        job.plan.checkpoint_every = None;
        let cluster = stage.start(&job, 2, 1);
        for _ in 0..6 {
            stage.world.sleep(SECOND).await;
            cluster.kill(host_of(&cluster, (Role::Server, 1)));
            stage.world.sleep(3 * SECOND).await;
            cluster.start((Role::Server, 1));
        }
        cluster.ended().await;
        let exit = cluster.take_exits().into_iter().find(|exit| exit.name == (Role::Server, 0)).unwrap();
        let error = exit.result.unwrap_err();
        assert!(error.message().starts_with("the job gave up after 5 recoveries without a commit"), "{error}");
        assert!(error.message().contains("server 1"), "{error}");
    });
}

#[test]
fn a_full_disk_ends_the_job_with_its_cause_and_leaves_the_last_commit() {
    stage(async |stage| {
        let cluster = stage.start(&job(), 2, 2);
        stage.world.sleep(2 * SECOND).await;
        stage.disk.failing_writes.set(usize::MAX);
        cluster.ended().await;
        assert!(cluster.take_exits().into_iter().all(|exit| exit.result.unwrap_err().message().contains("is full")));
        assert!(Directory::new(&stage.disk.mount(stage.world.host())).verify().await.unwrap().steps() >= 10);
    });
}

#[test]
fn a_diverging_job_names_the_step_and_commits_nothing_that_is_not_finite() {
    stage(async |stage| {
        let mut job = job();
        (job.config.optimizer, job.plan.checkpoint_every) = (Optimizer::new(Rule::new(Method::Sgd, 1e6)), Some(1));
        let error = stage.cluster(&job, 2, 2).complete().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Diverged && error.message().contains("diverged at step"), "{error}");
        let store = stage.disk.mount(stage.world.host());
        let weights = Directory::new(&store).load(&oarlock_core::ports::Serial).await.unwrap();
        assert!(weights.rows().flat_map(|row| row.weights).chain(weights.dense()).all(|weight| weight.is_finite()));
    });
}

#[test]
fn one_bad_row_too_many_ends_the_job_at_once() {
    stage(async |stage| {
        let mut job = job();
        job.data = Data::new(0, &[800], Some(50));
        job.plan.skip_bad_rows = job.data.rows().filter(|&row| job.data.is_bad(row)).count() as u64 - 1;
        let cluster = stage.cluster(&job, 2, 2);
        let error = cluster.complete().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.message().starts_with("rows:"), "{error}");
        assert!(cluster.losses().is_empty() && !stage.latest().await.is_finished() && stage.world.now() < 10 * SECOND);
    });
}
