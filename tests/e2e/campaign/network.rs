//! A private network, in which each host has a namespace of its own and a cable to one bridge.
//!
//! Nothing of it is visible outside the test, and it goes away with the test's processes.

use std::process::Command;

use super::namespace;
use crate::support::Running;
use crate::support::postgres::succeed;

/// Where the hosts find the database and the model.
pub const HUB: &str = "10.0.0.1";
const HUB_MAC: &str = "02:00:00:00:00:01";
/// PostgreSQL refuses to run as root, so the test is an ordinary user who may change its network.
const UNSHARE: [&str; 5] =
    ["--user", "--map-user=1000", "--map-group=1000", "--keep-caps", "--net"];

pub struct Network {
    /// For each host, a process that keeps its namespace alive.
    holders: Vec<Running>,
}

fn shell(wrapper: &[String], script: &str) {
    let mut command = Command::new("/usr/bin/env");
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    succeed(command.args(wrapper).args(["sh", "-ec", script]));
}

impl Network {
    /// Runs the calling test again in a private network, and gives `None` once that has passed.
    pub fn enter(hosts: usize) -> Option<Self> {
        if !namespace::is_inside() {
            namespace::run_again(&UNSHARE);
            return None;
        }
        // The keepalive settings are the deployment guide's, in seconds that suit a short lease.
        let hub = format!(
            "ip link set lo up
             ip link add name hub address {HUB_MAC} up type bridge
             ip link add name nowhere up type bridge
             ip address add {HUB}/24 dev hub
             cd /proc/sys/net/ipv4
             echo 2 > tcp_keepalive_time; echo 1 > tcp_keepalive_intvl; echo 3 > tcp_keepalive_probes"
        );
        shell(&[], &hub);
        let mut network = Self { holders: Vec::new() };
        (0..hosts).for_each(|host| network.add(host));
        Some(network)
    }

    /// Both ends know each other's hardware address, so no failed look-up betrays a cut.
    fn add(&mut self, host: usize) {
        let mut holder = Command::new("unshare");
        holder.args(["--net", "sh", "-c", "echo ready; exec cat"]);
        let holder = Running::start(holder);
        holder.expect("ready");
        let (pid, ip, mac) = (holder.id(), Self::ip(host), format!("02:00:00:00:01:{host:02}"));
        self.holders.push(holder);
        let outside = format!(
            "ip link add name cable{host} type veth peer name eth0 address {mac} netns {pid}
             ip link set cable{host} master hub up
             ip neighbour add {ip} lladdr {mac} dev hub nud permanent"
        );
        shell(&[], &outside);
        let inside = format!(
            "ip link set lo up; ip link set eth0 up; ip address add {ip}/24 dev eth0
             ip neighbour add {HUB} lladdr {HUB_MAC} dev eth0 nud permanent"
        );
        shell(&self.entry(host), &inside);
    }

    pub fn ip(host: usize) -> String {
        format!("10.0.0.{}", 11 + host)
    }

    /// Where a host listens.
    pub fn address(host: usize) -> String {
        format!("{}:8737", Self::ip(host))
    }

    fn entry(&self, host: usize) -> Vec<String> {
        vec!["nsenter".into(), format!("--net=/proc/{}/ns/net", self.holders[host].id())]
    }

    /// A command line that starts a program in a host's namespace, without any privilege.
    pub fn wrapper(&self, host: usize) -> Vec<String> {
        let plain = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"];
        [self.entry(host), plain.map(String::from).into()].concat()
    }

    /// Plugs a host's cable into an empty bridge. Its link stays up, and its packets vanish.
    pub fn cut(&self, host: usize) {
        shell(&[], &format!("ip link set cable{host} master nowhere"));
    }

    pub fn mend(&self, host: usize) {
        shell(&[], &format!("ip link set cable{host} master hub"));
    }
}
