//! Both ends and the relay run on one thread, so a figure is the CPU cost of the whole trip.

use criterion::{BenchmarkGroup, Criterion, Throughput, measurement::WallTime};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Runtime;
use vestibule_benches::{LinkPair, link_relay, raw_relay};

const SMALL: usize = 128;
const BULK: usize = 4 << 20;

pub(crate) fn relay(criterion: &mut Criterion) {
    let runtime = runtime();
    let (client, server) = runtime.block_on(raw_relay("tcp:127.0.0.1:0")).unwrap();
    both_ways(&mut criterion.benchmark_group("relay/raw"), &runtime, client, server);

    let (client, server) = runtime.block_on(link_relay("tcp:127.0.0.1:0")).unwrap();
    both_ways(&mut criterion.benchmark_group("relay/link"), &runtime, client, server);
}

pub(crate) fn link(criterion: &mut Criterion) {
    let runtime = runtime();
    let mut group = criterion.benchmark_group("link");
    let mut link = runtime.block_on(LinkPair::new()).unwrap();
    let mut pairs: Vec<_> = (0..100).map(|_| runtime.block_on(link.stream()).unwrap()).collect();
    let mut message = [0; SMALL];
    group.throughput(Throughput::Elements(100));
    group.bench_function("100 streams, a message each", |bencher| {
        bencher.iter(|| {
            runtime.block_on(async {
                for (near, _) in &mut pairs {
                    near.write_all(&message).await.unwrap();
                }
                for (_, far) in &mut pairs {
                    far.read_exact(&mut message).await.unwrap();
                }
            });
        });
    });
    let (near, far) = pairs.remove(0);
    both_ways(&mut group, &runtime, near, far);
}

fn both_ways(
    group: &mut BenchmarkGroup<'_, WallTime>,
    runtime: &Runtime,
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
) {
    let sent = vec![7; BULK];
    let mut received = vec![0; BULK];
    group.throughput(Throughput::Elements(1)).bench_function("round trip", |bencher| {
        bencher.iter(|| {
            runtime.block_on(async {
                send(&mut client, &mut server, &sent[..SMALL], &mut received).await;
                send(&mut server, &mut client, &sent[..SMALL], &mut received).await;
            });
        });
    });
    group.throughput(Throughput::Bytes(BULK as u64));
    group.bench_function("upload", |bencher| {
        bencher.iter(|| runtime.block_on(send(&mut client, &mut server, &sent, &mut received)));
    });
    group.bench_function("download", |bencher| {
        bencher.iter(|| runtime.block_on(send(&mut server, &mut client, &sent, &mut received)));
    });
}

async fn send(
    from: &mut (impl AsyncWrite + Unpin),
    to: &mut (impl AsyncRead + Unpin),
    bytes: &[u8],
    into: &mut [u8],
) {
    tokio::try_join!(from.write_all(bytes), to.read_exact(&mut into[..bytes.len()])).unwrap();
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
