//! Kubernetes' own controllers never take the last holders of the keys.
//!
//! No pod runs. This plays the kubelet, and says which pods are ready.

use anyhow::{Result, ensure};
use serde_json::json;

use super::cluster::Cluster;
use super::wiring::{items, text};

const DEPLOYMENT: &str = "deployment/hello-world";

pub(super) fn check(cluster: &Cluster) -> Result<()> {
    let first = wait_for_pods(cluster, 3)?;
    println!("the first rollout makes every pod, with none ready");

    set_ready(cluster, &first[..1], 1)?;
    ensure!(!evict(cluster, &first[0])?, "the only holder of the keys was evicted");
    set_ready(cluster, &first, 3)?;
    ensure!(evict(cluster, &first[0])?, "no node can be drained, even with every pod ready");
    ensure!(!evict(cluster, &first[1])?, "a second pod was evicted before the first was replaced");
    println!("evictions take one pod at a time, and never the only holder of the keys");

    let old = wait_for_pods(cluster, 3)?;
    set_ready(cluster, &old, 3)?;
    cluster.kubectl(&["rollout", "restart", DEPLOYMENT])?;
    let mut new = wait_for_pods(cluster, 4)?;
    // The controller has seen the new pod, so it has had its chance to remove an old one.
    cluster.kubectl(&["wait", DEPLOYMENT, "--for=jsonpath={.status.replicas}=4"])?;
    let survivors = || Some(pods(cluster).ok()?.iter().filter(|pod| old.contains(pod)).count());
    ensure!(survivors() == Some(3), "a rollout removed a pod before the new one had the keys");
    new.retain(|pod| !old.contains(pod));
    set_ready(cluster, &new, 3)?;
    cluster.wait_for("the rollout to go on", || survivors().filter(|&count| count == 2))?;
    println!("a rollout removes an old pod only when a new one is ready");
    Ok(())
}

fn pods(cluster: &Cluster) -> Result<Vec<String>> {
    let list = cluster.json(&["get", "pods"])?;
    Ok(items(&list["items"]).map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect())
}

fn wait_for_pods(cluster: &Cluster, count: usize) -> Result<Vec<String>> {
    let look = || pods(cluster).ok().filter(|pods| pods.len() == count);
    cluster.wait_for(&format!("{count} pods"), look)
}

/// Returns when the disruption budget counts `healthy` pods.
fn set_ready(cluster: &Cluster, pods: &[String], healthy: usize) -> Result<()> {
    // Long ago, so that `minReadySeconds` has passed.
    let ready =
        json!({"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let patch = json!({"status": {"phase": "Running", "conditions": [ready]}}).to_string();
    for pod in pods {
        cluster.kubectl(&["patch", "pod", pod, "--subresource=status", "--patch", &patch])?;
    }
    let counted = format!("--for=jsonpath={{.status.currentHealthy}}={healthy}");
    cluster.kubectl(&["wait", "poddisruptionbudget/hello-world", &counted]).map(drop)
}

/// Asks as `kubectl drain` does, and says whether the budget allowed it.
fn evict(cluster: &Cluster, pod: &str) -> Result<bool> {
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    match cluster.post(&format!("/api/v1/namespaces/vestibule/pods/{pod}/eviction"), &eviction) {
        Ok(_) => Ok(true),
        Err(refusal) if refusal.to_string().contains("disruption budget") => Ok(false),
        Err(error) => Err(error),
    }
}
