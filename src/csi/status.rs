//! Makes a driver's status as readable to tonic as it is to Go.

use http::{HeaderMap, HeaderValue, Response};
use http_body_util::BodyExt;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use tonic::body::Body;

pub fn repair(mut response: Response<Body>) -> Response<Body> {
    repair_fields(response.headers_mut());
    response.map(|body| {
        Body::new(body.map_frame(|mut frame| {
            frame.trailers_mut().map(repair_fields);
            frame
        }))
    })
}

fn repair_fields(fields: &mut HeaderMap) {
    // We never read the details, and tonic panics if they are not base64.
    fields.remove("grpc-status-details-bin");
    // tonic replaces both the code and the text of a status whose text is not UTF-8.
    if let Some(message) = fields.get_mut("grpc-message") {
        let text = percent_decode(message.as_bytes()).decode_utf8_lossy();
        if let Ok(encoded) = HeaderValue::try_from(utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string()) {
            *message = encoded;
        }
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::Empty;
    use tonic::{Code, Status};

    use super::*;

    #[tokio::test]
    async fn a_status_with_malformed_details_and_text_is_read_from_headers_and_trailers() {
        let fields = [
            ("grpc-status", "5"),
            ("grpc-message", "contr%F4leur %C3%A9 100%25"),
            ("grpc-status-details-bin", "not base64!"),
        ];
        let status: HeaderMap =
            fields.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let body = Empty::<bytes::Bytes>::new().with_trailers(std::future::ready(Some(Ok(status.clone()))));
        let mut response = Response::new(Body::new(body));
        *response.headers_mut() = status;

        let (head, body) = repair(response).into_parts();
        for fields in [&head.headers, body.collect().await.unwrap().trailers().unwrap()] {
            let status = Status::from_header_map(fields).unwrap();
            assert_eq!((status.code(), status.message()), (Code::NotFound, "contr\u{fffd}leur é 100%"));
        }
    }
}
