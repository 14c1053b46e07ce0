//! Drops the binary details of a driver's status. We never read them, and tonic panics if they are not base64.

use http::{HeaderMap, Response};
use http_body_util::BodyExt;
use tonic::body::Body;

pub fn strip(mut response: Response<Body>) -> Response<Body> {
    remove(response.headers_mut());
    response.map(|body| {
        Body::new(body.map_frame(|mut frame| {
            frame.trailers_mut().map(remove);
            frame
        }))
    })
}

fn remove(headers: &mut HeaderMap) {
    headers.remove("grpc-status-details-bin");
}

#[cfg(test)]
mod tests {
    use http_body_util::Empty;
    use tonic::{Code, Status};

    use super::*;

    #[tokio::test]
    async fn a_status_with_malformed_details_is_read_from_headers_and_trailers() {
        let fields = [("grpc-status", "5"), ("grpc-status-details-bin", "not base64!")];
        let status: HeaderMap =
            fields.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let body = Empty::<bytes::Bytes>::new().with_trailers(std::future::ready(Some(Ok(status.clone()))));
        let mut response = Response::new(Body::new(body));
        *response.headers_mut() = status;

        let (head, body) = strip(response).into_parts();
        for fields in [&head.headers, body.collect().await.unwrap().trailers().unwrap()] {
            assert_eq!(Status::from_header_map(fields).unwrap().code(), Code::NotFound);
        }
    }
}
