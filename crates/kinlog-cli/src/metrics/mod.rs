//! The HTTP side of `watch --metrics`: a page for Prometheus, and a health check.

mod page;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use kinlog::{Metrics, Node};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::failure::{Failure, Outcome};
use crate::task::boxed;

/// The most open connections. A further one closes the oldest, so idle clients cannot lock a
/// scraper out.
const CONNECTIONS: usize = 64;
/// A connection carries one request, and ends after this long whatever it is doing.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_BYTES: usize = 16 << 10;
/// A node that takes longer to answer is unhealthy.
const NODE_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause after a failure to accept, as when no file descriptor is left.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A port that is bound. Clients wait there until it is served.
pub(crate) struct Endpoint {
    listener: TcpListener,
    pub(crate) address: SocketAddr,
}

/// The lock lets only one request at a time reach the node, however many clients there are.
type SharedNode = Arc<Mutex<Node>>;

impl Endpoint {
    pub(crate) async fn bind(host: &str) -> Outcome<Self> {
        let bound = TcpListener::bind(host).await;
        bound.and_then(|listener| Ok(Self { address: listener.local_addr()?, listener })).map_err(
            |error| {
                let advice = "give an address of this machine, and a port that is free";
                Failure::new(format!("cannot serve metrics at {host}: {error}; {advice}"))
            },
        )
    }

    /// Serves until the future is dropped.
    pub(crate) async fn serve(self, node: Node) -> Infallible {
        let node = Arc::new(Mutex::new(node));
        let mut tasks = JoinSet::new();
        let mut open = VecDeque::<AbortHandle>::new();
        loop {
            let Ok((stream, _)) = self.listener.accept().await else {
                sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            };
            while tasks.try_join_next().is_some() {}
            open.retain(|task| !task.is_finished());
            if open.len() == CONNECTIONS {
                open.pop_front().inspect(AbortHandle::abort);
            }
            open.push_back(tasks.spawn(boxed(serve_connection(stream, node.clone()))));
        }
    }
}

async fn serve_connection(stream: TcpStream, node: SharedNode) {
    let service = service_fn(|request: Request<_>| {
        let head = request.into_parts().0;
        let node = node.clone();
        async move { Ok::<_, Infallible>(answer(&head.method, head.uri.path(), &node).await) }
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    // A failed connection is not logged, since it says nothing about the node.
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}

async fn answer(method: &Method, path: &str, node: &SharedNode) -> Response<String> {
    if !matches!(path, "/metrics" | "/health" | "/healthz") {
        return plain(StatusCode::NOT_FOUND, "try /metrics or /health");
    }
    if !matches!(*method, Method::GET | Method::HEAD) {
        let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    match fetch_metrics(node).await {
        Err(why) => plain(StatusCode::SERVICE_UNAVAILABLE, why),
        Ok(metrics) if path == "/metrics" => {
            response_of_type("text/plain; version=0.0.4; charset=utf-8", page::render(&metrics))
        }
        Ok(metrics) => match fault(&metrics) {
            Some(why) => plain(StatusCode::SERVICE_UNAVAILABLE, why),
            None => plain(StatusCode::OK, "ok"),
        },
    }
}

/// What keeps a node that answers from doing its job.
fn fault(metrics: &Metrics) -> Option<&'static str> {
    let faults = [
        (metrics.storage_failed, "the log could not be read or written"),
        (metrics.disk_full, "the disk is full"),
        (metrics.incomplete_groups > 0, "the log has lost entries"),
        (metrics.groups_with_key_lost > 0, "this device has lost its key"),
        (metrics.over_quota, "a quota is used up"),
        (metrics.clock_off, "the clock is far from most peers'"),
    ];
    faults.into_iter().find_map(|(is_so, why)| is_so.then_some(why))
}

/// An error is a fixed text, because the node's own errors would reveal the path of its folder.
async fn fetch_metrics(node: &SharedNode) -> Result<Metrics, &'static str> {
    match timeout(NODE_TIMEOUT, async { node.lock().await.metrics().await }).await {
        Ok(answer) => answer.map_err(|_| "the node has stopped or failed"),
        Err(_) => Err("the node does not answer"),
    }
}

fn plain(status: StatusCode, line: &str) -> Response<String> {
    let mut response = response_of_type("text/plain; charset=utf-8", format!("{line}\n"));
    *response.status_mut() = status;
    response
}

fn response_of_type(content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_node_that_has_stopped_or_is_silent_is_unhealthy() {
        let dir = tempfile::tempdir().unwrap();
        let node = Node::open(dir.path()).await.unwrap();
        let shared = Arc::new(Mutex::new(node.clone()));
        let health = async || answer(&Method::GET, "/health", &shared).await.status();
        assert_eq!(health().await, StatusCode::OK);

        let unanswered = shared.lock().await;
        assert_eq!(health().await, StatusCode::SERVICE_UNAVAILABLE);
        drop(unanswered);

        node.close().await;
        assert_eq!(health().await, StatusCode::SERVICE_UNAVAILABLE);
    }
}
