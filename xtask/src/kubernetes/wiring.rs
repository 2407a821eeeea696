//! What the API server does not check: that the objects agree with each other and with the enclave.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use vestibule_manifest::Manifest;

const HEALTH_CHECK_PORT: &str = "service.beta.kubernetes.io/aws-load-balancer-healthcheck-port";

/// The objects as the server returns them, with their defaults.
pub(super) struct Objects {
    all: Vec<Value>,
    /// The Deployment's template.
    pod: Value,
}

impl Objects {
    pub(super) fn new(list: Value) -> Self {
        let all: Vec<_> = items(&list["items"]).cloned().collect();
        let deployment = all.iter().find(|object| object["kind"] == "Deployment");
        let pod = deployment.map(|found| found["spec"]["template"].clone()).unwrap_or_default();
        Self { all, pod }
    }

    pub(super) fn check(&self, manifest: &Manifest) -> Result<()> {
        self.check_selectors()?;
        self.check_services(manifest)?;
        self.check_probes()?;
        ensure!(
            !self.args().any(|arg| arg == "--create-keys"),
            "with --create-keys, any restart could start a new lineage"
        );
        let shutdown = self.seconds("--drain-delay=")? + self.seconds("--drain-timeout=")? + 15;
        let grace = &self.pod["spec"]["terminationGracePeriodSeconds"];
        ensure!(
            grace.as_u64() > Some(shutdown),
            "a shutdown of {shutdown} s would be killed after {grace} s"
        );
        Ok(())
    }

    fn check_selectors(&self) -> Result<()> {
        let services = self.of_kind("Service").map(|service| &service["spec"]["selector"]);
        let budgets = self.of_kind("PodDisruptionBudget");
        let budgets = budgets.map(|budget| &budget["spec"]["selector"]["matchLabels"]);
        let apart = &self.pod["spec"]["affinity"]["podAntiAffinity"];
        let placements = items(&apart["requiredDuringSchedulingIgnoredDuringExecution"])
            .chain(items(&self.pod["spec"]["topologySpreadConstraints"]))
            .map(|rule| &rule["labelSelector"]["matchLabels"]);
        let labels = &self.pod["metadata"]["labels"];
        for selector in services.chain(budgets).chain(placements) {
            let wanted = selector.as_object().context("a selector is missing")?;
            let matches = wanted.iter().all(|(key, value)| labels[key] == *value);
            ensure!(matches, "the selector {selector} misses the pods, which have {labels}");
        }
        Ok(())
    }

    fn check_services(&self, manifest: &Manifest) -> Result<()> {
        let public = self.public_service()?;
        let port = &public["spec"]["ports"][0];
        ensure!(port["port"] == 443 && port["protocol"] == "TCP", "ACME needs TCP port 443");
        let target = self.port(&port["targetPort"])?;
        let is_ingress = manifest.ingress().iter().any(|ingress| ingress.listen_port == target);
        ensure!(is_ingress, "the load balancer leads to port {target}, which is no ingress");

        let sync = manifest.sync().context("enclaver.yaml has no `sync` block")?;
        for peer in &sync.peers {
            let headless = self.of_kind("Service").find(|service| {
                let [name, namespace] =
                    ["name", "namespace"].map(|k| text(&service["metadata"][k]));
                service["spec"]["clusterIP"] == "None"
                    && peer.host() == format!("{name}.{namespace}.svc.cluster.local")
            });
            let headless = headless.with_context(|| format!("{peer} is no headless Service"))?;
            // A headless Service maps no ports: peers dial the pod itself.
            let target = self.port(&headless["spec"]["ports"][0]["targetPort"])?;
            ensure!(
                target == peer.port() && target == sync.listen_port,
                "the ports for sync differ: {peer}, {target} and {}",
                sync.listen_port
            );
        }
        Ok(())
    }

    fn check_probes(&self) -> Result<()> {
        let admin = self.args().find_map(|arg| arg.strip_prefix("--admin=0.0.0.0:"));
        let admin = admin.context("the proxy has no --admin=0.0.0.0:PORT")?;
        let probes = [
            ("startupProbe", "/healthz"),
            ("livenessProbe", "/healthz"),
            ("readinessProbe", "/readyz"),
        ];
        for (probe, path) in probes {
            let request = &self.container()[probe]["httpGet"];
            let port = self.port(&request["port"])?;
            ensure!(port.to_string() == admin, "{probe} does not ask the admin port");
            ensure!(request["path"] == path, "{probe} must ask for {path}");
        }
        let checked = &self.public_service()?["metadata"]["annotations"][HEALTH_CHECK_PORT];
        ensure!(checked == admin, "the load balancer does not ask the admin port");
        Ok(())
    }

    /// The proxy's arguments.
    pub(super) fn args(&self) -> impl Iterator<Item = &str> {
        items(&self.container()["args"]).map(text)
    }

    fn seconds(&self, flag: &str) -> Result<u64> {
        let found = self.args().find_map(|arg| arg.strip_prefix(flag)?.strip_suffix('s'));
        found.and_then(|value| value.parse().ok()).context(format!("{flag} has no seconds"))
    }

    /// The container's port of this name or number.
    fn port(&self, wanted: &Value) -> Result<u16> {
        let mut ports = items(&self.container()["ports"]);
        let found = ports.find(|port| port["name"] == *wanted || port["containerPort"] == *wanted);
        let number = found.and_then(|port| port["containerPort"].as_u64());
        Ok(number.with_context(|| format!("the pods have no port {wanted}"))?.try_into()?)
    }

    fn container(&self) -> &Value {
        &self.pod["spec"]["containers"][0]
    }

    fn public_service(&self) -> Result<&Value> {
        let found = self.of_kind("Service").find(|it| it["spec"]["type"] == "LoadBalancer");
        found.context("no Service has a load balancer")
    }

    fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.all.iter().filter(move |object| object["kind"] == kind)
    }
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
