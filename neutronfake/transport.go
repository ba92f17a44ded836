package neutronfake

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/gophercloud/gophercloud/v2"
)

// socketlessURL names a host that cannot resolve, in case a client loses its transport.
const socketlessURL = "http://neutronfake.invalid/"

// ServeHTTP serves Neutron under /v2.0, and Keystone under /v3 when it is on.
// To drop a connection it panics with [http.ErrAbortHandler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	answer := s.serve(r)
	if answer.status == 0 {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), answer.fullHeader())
	w.WriteHeader(answer.status)
	_, _ = w.Write(answer.body)
}

func (r *reply) fullHeader() http.Header {
	r.setHeader("Content-Length", strconv.Itoa(len(r.body)))
	r.setHeader("Date", time.Now().UTC().Format(http.TimeFormat))
	if r.html {
		r.setHeader("Content-Type", "text/html")
	} else if len(r.body) > 0 && r.header.Get("Content-Type") == "" {
		r.setHeader("Content-Type", "application/json")
	}
	return r.header
}

// Listen serves on a free loopback port until [Server.Close], and returns the
// base URL, such as http://127.0.0.1:41234. It does not block.
func (s *Server) Listen() (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed() {
		return "", fmt.Errorf("neutronfake: %w", http.ErrServerClosed)
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return "", fmt.Errorf("neutronfake: %w", err)
	}
	server := &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}
	s.listeners = append(s.listeners, server)
	s.serving.Go(func() { _ = server.Serve(listener) })
	return "http://" + listener.Addr().String(), nil
}

// Transport reaches the Server without sockets, whatever the URL's host. A
// dropped connection is an error that wraps [io.ErrUnexpectedEOF].
func (s *Server) Transport() http.RoundTripper { return transport(s.serve) }

type transport func(*http.Request) reply

func (serve transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer r.Body.Close()
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	answer := serve(r)
	if answer.status == 0 {
		if err := r.Context().Err(); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("neutronfake: connection dropped: %w", io.ErrUnexpectedEOF)
	}
	return &http.Response{
		Status: strconv.Itoa(answer.status) + " " + http.StatusText(answer.status), StatusCode: answer.status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: answer.fullHeader(), Request: r,
		Body: io.NopCloser(bytes.NewReader(answer.body)), ContentLength: int64(len(answer.body)),
	}, nil
}

// Client returns a new socketless admin client. Its HTTPClient.Transport may be
// wrapped. With Keystone on, it takes a new token when it is refused one.
func (s *Server) Client() *gophercloud.ServiceClient {
	return s.ClientAs(DefaultProjectID, stockAdmin.roles...)
}

// MemberClient is [Server.Client] for a plain member of a project.
func (s *Server) MemberClient(projectID string) *gophercloud.ServiceClient {
	return s.ClientAs(projectID, RoleMember)
}

// ClientAs is [Server.Client] for a user with the given roles in a project.
func (s *Server) ClientAs(projectID string, roles ...Role) *gophercloud.ServiceClient {
	return s.newClient(token{project: projectID, roles: slices.Clone(roles)}, s.serve)
}

// DirectClient is an admin client that meets no fault, latency or policy, and is not counted.
func (s *Server) DirectClient() *gophercloud.ServiceClient {
	return s.newClient(stockAdmin, s.serveDirect)
}

func (s *Server) newClient(as token, via transport) *gophercloud.ServiceClient {
	provider := &gophercloud.ProviderClient{HTTPClient: http.Client{Transport: via}}
	provider.UseTokenLock()
	logIn := func() {
		st := s.lock()
		defer s.mu.Unlock()
		provider.SetToken(st.issueToken(as))
	}
	logIn()
	provider.ReauthFunc = func(context.Context) error {
		logIn()
		return nil
	}
	return &gophercloud.ServiceClient{
		ProviderClient: provider, Type: "network", Endpoint: socketlessURL, ResourceBase: socketlessURL + "v2.0/",
	}
}
