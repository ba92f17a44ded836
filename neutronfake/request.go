package neutronfake

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	maxBody        = 8 << 20 // a bulk of 10,000 ports takes about 3 MiB
	maxRequestLine = 8192    // as in Neutron's own web server
	anyRevision    = -1
)

// An object is a JSON object.
type object = map[string]any

// A request is a parsed HTTP request. It shares no memory with the original,
// so it can outlive its client.
type request struct {
	caller
	route        route
	root         string // scheme and host, as the client sees them
	base         string // root, with networkPath if the request has that
	method, path string
	ids          []string // in the path
	id           string   // of the resource, if the path names one
	parent       *record  // what the path of a nested resource begins with
	query        url.Values
	body         any
	ifMatch      int
	refusal      error // what parsing or authentication found wrong

	authToken, subjectToken string
	direct                  bool // from DirectClient
	loseLast                bool // see PartlyApplied
}

type reply struct {
	status int // 0 drops the connection
	header http.Header
	body   []byte
	html   bool
	listed int // resources in a listing
}

func jsonReply(status int, body object) reply {
	return reply{status: status, body: appendJSON(nil, body)}
}

var noContent = reply{status: http.StatusNoContent}

func parseRequest(hr *http.Request) (*request, Call) {
	r := &request{
		root: baseURL(hr), base: baseURL(hr), method: hr.Method, path: hr.URL.Path, ifMatch: anyRevision,
		authToken: hr.Header.Get("X-Auth-Token"), subjectToken: hr.Header.Get("X-Subject-Token"),
	}
	if rest, ok := strings.CutPrefix(r.path, networkPath); ok {
		r.base, r.path = r.root+networkPath, rest
	}
	r.route, r.ids = findRoute(hr.Method, r.path)
	if r.id = first(r.ids); r.route.parent != nil {
		r.id = first(r.ids[1:])
	}
	// Only the core resources heed "fields" in a write.
	if hr.Method == http.MethodGet || slices.Contains([]string{"network", "subnet", "port"}, r.route.one) {
		r.query = hr.URL.Query()
	}
	call := Call{
		Op: r.route.op, Method: hr.Method, Path: r.path, Query: hr.URL.RawQuery, ID: r.id, Start: time.Now(),
	}
	body, err := readBody(hr)
	switch {
	case len(hr.Method)+len(hr.URL.RequestURI())+len("  HTTP/1.1\r\n") >= maxRequestLine:
		r.refusal = genericError(http.StatusRequestURITooLong)
	case err != nil:
		r.refusal = err
	default:
		if r.refusal = r.parseBody(body); r.refusal == nil {
			r.refusal = r.parseIfMatch(hr.Header.Get("If-Match"))
		}
	}
	if !isKeystonePath(r.path) {
		call.Body = string(body)
	}
	call.Items = len(r.items())
	return r, call
}

func baseURL(hr *http.Request) string {
	u := url.URL{Scheme: "http", Host: cmp.Or(hr.Host, hr.URL.Host)}
	if hr.TLS != nil || hr.URL.Scheme == "https" {
		u.Scheme = "https"
	}
	return u.String()
}

func readBody(hr *http.Request) ([]byte, error) {
	if hr.Body == nil || hr.Body == http.NoBody {
		return nil, nil
	}
	body, err := io.ReadAll(io.LimitReader(hr.Body, maxBody+1))
	if err != nil {
		return nil, badRequest("The request body could not be read: %v", err)
	}
	if len(body) > maxBody {
		return nil, refuse(http.StatusRequestEntityTooLarge, "HTTPRequestEntityTooLarge",
			"The request body is larger than %d bytes.", maxBody)
	}
	return body, nil
}

func (r *request) parseBody(body []byte) error {
	if len(body) == 0 || r.route.op == OpUnknown {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if decoder.Decode(&r.body) != nil || len(bytes.TrimSpace(body[decoder.InputOffset():])) > 0 {
		return badRequest("Body contains invalid data")
	}
	return nil
}

func (r *request) parseIfMatch(header string) error {
	for condition := range strings.SplitSeq(header, ",") {
		if _, text, ok := strings.Cut(condition, "revision_number="); ok {
			n, err := strconv.Atoi(strings.Trim(text, `" `))
			if err != nil {
				return badResource("etag", "Revision number etag must be in the format of revision_number=<int>")
			}
			r.ifMatch = n
			break
		}
	}
	return nil
}

// items returns what the body holds one or many of, such as the ports of a bulk.
func (r *request) items() []any {
	body, _ := r.body.(object)
	if many, ok := body[r.route.many].([]any); ok {
		return many
	}
	return []any{body[r.route.one]}
}

// bindings counts the ports that the request gives a host.
func (r *request) bindings() int {
	n := 0
	for _, item := range r.items() {
		attributes, _ := item.(object)
		if host, _ := attributes[attrHost].(string); host != "" {
			n++
		}
	}
	return n
}

func (r *request) checkRevision(of *record) error {
	if r.ifMatch == anyRevision || r.ifMatch == of.revision {
		return nil
	}
	return refuse(http.StatusPreconditionFailed, "RevisionNumberConstraintFailed",
		"Constrained to %d, but current revision is %d", r.ifMatch, of.revision)
}
