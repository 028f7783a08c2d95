//! `serve --claim-metrics`.

use super::csi_cluster::on_cluster;
use crate::harness::*;

#[test]
fn each_claim_has_its_size_its_allocation_and_its_image_until_it_goes() {
    on_cluster(false, |cluster| {
        let made = cluster.provision("data");
        let sidecar = cluster.serve("--claim-metrics RBD_SIDECAR_TEST_WAITS=measuring=200ms");
        let claim = r#"namespace="shop",persistentvolumeclaim="data""#;
        let await_series =
            |series: String| wait_until(&series, || sidecar.http("/metrics").1.contains(&series));
        await_series(format!("rbd_sidecar_claim_allocated_bytes{{{claim}}} {}\n", 4 * MIB));
        cluster.ceph.scribble(&made.image, 9);
        await_series(format!(
            "rbd_sidecar_claim_allocated_bytes{{{claim}}} {}\n",
            cluster.ceph.allocated(&made.image)
        ));
        await_series(format!("rbd_sidecar_claim_size_bytes{{{claim}}} {GIB}\n"));
        await_series(format!(
            r#"claim_info{{{claim},pool="kube",rados_namespace="",image="{}"}} 1"#,
            &made.image["kube/".len()..]
        ));
        await_series(format!("pool=\"kube\"}} {GIB}\n"));
        await_series("rbd_sidecar_pool_available_bytes{".into());
        await_series("rbd_sidecar_claim_figures_age_seconds{".into());
        for _ in 0..10 {
            assert_has(cluster.ceph.run(format!("rbd status {}", made.image)), "Watchers: none");
        }

        // A scrape asks Ceph nothing.
        cluster.ceph.lab.run("signal osd STOP");
        assert_has(sidecar.http("/metrics").1, claim);
        cluster.ceph.lab.run("signal osd CONT");
        cluster.delete_claim("data");
        wait_until("the series to go", || !sidecar.http("/metrics").1.contains(claim));
    });
}
