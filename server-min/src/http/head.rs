//! The request line and the headers that matter to this server.

use hunch_core::refusal::Refusal;

pub const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_HEADERS: usize = 128;

/// How the end of a body is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    Chunked,
}

/// What the server reads of a request's first line and headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    pub method: String,
    /// The target without scheme, host or query.
    pub path: String,
    pub framing: Framing,
    pub keeps_alive: bool,
    pub expects_continue: bool,
    /// The words of `Content-Encoding` in lower case, in the order applied.
    pub content_encodings: Vec<String>,
    /// The whole of `Content-Type`, if that says that the body is multipart.
    pub multipart_type: Option<String>,
    /// Whether `X-Hunch-Reuse` is anything but `off`.
    pub reuses: bool,
    /// The key of the only `Authorization` field.
    pub bearer: Option<Vec<u8>>,
    /// `Host` in lower case. Several fields are joined by commas, and so match no name.
    pub host: Option<String>,
    /// `Origin` in lower case. Several fields are joined by commas, and so match no site.
    pub origin: Option<String>,
    /// If it is a browser's preflight, the headers that the page wants to send.
    pub preflight_headers: Option<Vec<String>>,
}

impl Head {
    /// The head at the start of `input` and its length in bytes, or `None` if more is needed.
    pub fn parse(input: &[u8]) -> Result<Option<(Head, usize)>, Refusal> {
        let too_large = || {
            let message = format!("The headers exceed {MAX_HEAD_BYTES} bytes or {MAX_HEADERS} fields.");
            Refusal::usage(431, &message)
        };
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&input[..input.len().min(MAX_HEAD_BYTES)]) {
            Ok(httparse::Status::Complete(length)) => Ok(Some((Head::interpret(&request)?, length))),
            Ok(httparse::Status::Partial) if input.len() < MAX_HEAD_BYTES => Ok(None),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => Err(too_large()),
            Err(error) => Err(Refusal::usage(400, &format!("The request is not plain HTTP/1.1: {error}."))),
        }
    }

    fn interpret(request: &httparse::Request) -> Result<Head, Refusal> {
        let fields =
            |name: &'static str| request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        // A list of words may be spread over several fields.
        let list = |name| -> Vec<String> {
            let words = fields(name).flat_map(|header| header.value.split(|&byte| byte == b','));
            words.map(|word| String::from_utf8_lossy(word.trim_ascii()).to_ascii_lowercase()).collect()
        };
        let is_http_1_1 = request.version == Some(1);
        let expectations = list("expect");
        if expectations.iter().any(|word| !word.is_empty() && word != "100-continue") {
            return Err(Refusal::usage(417, "`Expect` may only be `100-continue`."));
        }
        let reuse = list("x-hunch-reuse");
        if reuse.iter().any(|word| word != "on" && word != "off") {
            return Err(Refusal::usage(400, "`X-Hunch-Reuse` may only be `on` or `off`."));
        }
        let connection = list("connection");
        let asks = |option: &str| connection.iter().any(|word| word == option);
        let framing = framing(&list("transfer-encoding"), &list("content-length"))?;
        let joined = |name| Some(list(name)).filter(|words| !words.is_empty()).map(|words| words.join(","));
        let is_preflight = request.method == Some("OPTIONS") && joined("access-control-request-method").is_some();
        Ok(Head {
            method: request.method.unwrap_or_default().into(),
            path: path_of(request.path.unwrap_or_default()).into(),
            framing,
            // HTTP/1.0 has no chunks, so a proxy in front may have cut the stream elsewhere.
            keeps_alive: !asks("close") && (is_http_1_1 || asks("keep-alive") && framing != Framing::Chunked),
            expects_continue: is_http_1_1 && expectations.iter().any(|word| !word.is_empty()),
            content_encodings: list("content-encoding"),
            multipart_type: fields("content-type")
                .map(|header| String::from_utf8_lossy(header.value.trim_ascii()))
                .find(|text| text.to_ascii_lowercase().starts_with("multipart/"))
                .map(String::from),
            reuses: reuse.iter().all(|word| word == "on"),
            bearer: match fields("authorization").collect::<Vec<_>>()[..] {
                [only] => bearer(only.value),
                _ => None,
            },
            host: joined("host"),
            origin: joined("origin"),
            preflight_headers: is_preflight.then(|| list("access-control-request-headers")),
        })
    }
}

fn bearer(authorization: &[u8]) -> Option<Vec<u8>> {
    let (scheme, key) = authorization.split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| key.trim_ascii().into())
}

fn path_of(target: &str) -> &str {
    let target = target.split_once('?').map_or(target, |(path, _query)| path);
    match target.split_once("://") {
        Some((_scheme, rest)) if !target.starts_with('/') => rest.find('/').map_or("/", |at| &rest[at..]),
        _ => target,
    }
}

/// Anything ambiguous is refused: a proxy in front might have cut the stream elsewhere.
fn framing(transfer_encodings: &[String], lengths: &[String]) -> Result<Framing, Refusal> {
    let refuse = |message| Err(Refusal::usage(400, message));
    match (transfer_encodings, lengths) {
        ([], []) => Ok(Framing::Length(0)),
        ([], [first, rest @ ..]) => match first.parse() {
            Ok(length) if !first.starts_with('+') && rest.iter().all(|other| other == first) => {
                Ok(Framing::Length(length))
            }
            _ => refuse("`Content-Length` must be one whole number of bytes."),
        },
        ([only], []) if only == "chunked" => Ok(Framing::Chunked),
        (_, []) => refuse("`Transfer-Encoding` may only be `chunked`. To compress, use `Content-Encoding`."),
        _ => refuse("Send `Content-Length` or `Transfer-Encoding`, not both."),
    }
}
