package ovnwatch

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/portpool/portpool/examples/controller/nodeapi/testca"
)

const accepted = `{"id": "monitor", "result": {}, "error": null}`

func update(port, up string) string {
	return fmt.Sprintf(`{"id": null, "method": "update", "params": [null, {"Logical_Switch_Port":
		{"row": {"old": {}, "new": {"name": %q, "up": %s}}}}]}`, port, up)
}

// converse returns what monitor reports and sends when the server says script.
func converse(script string) (reported []string, sent string, err error) {
	var out strings.Builder
	err = monitor(struct {
		io.Reader
		io.Writer
	}{strings.NewReader(script), &out}, func() {}, func(port string, active bool) {
		reported = append(reported, fmt.Sprint(port, " ", active))
	})
	return reported, out.String(), err
}

func TestChangesAreReportedInOrder(t *testing.T) {
	reported, _, err := converse(accepted + update("a", "true") + update("a", "false") + update("b", `["set", []]`))
	assert.Equal(t, []string{"a true", "a false", "b false"}, reported)
	assert.ErrorIs(t, err, io.EOF)
}

func TestEchoIsAnswered(t *testing.T) {
	_, sent, _ := converse(accepted + `{"id": "echo", "method": "echo", "params": []}`)
	assert.JSONEq(t, `{"id": "echo", "result": [], "error": null}`, strings.TrimPrefix(sent, monitorRequest))
}

func TestTheWrongDatabaseIsNamedInTheError(t *testing.T) {
	_, _, err := converse(`{"id": "monitor", "result": null, "error": {"error": "unknown database"}}`)
	assert.ErrorContains(t, err, "unknown database")
}

func TestBadAddressesAreRefused(t *testing.T) {
	for _, database := range []string{"", "unix:", "127.0.0.1:6641", "tcp:127.0.0.1", "ssl:127.0.0.1:6641", "unix:/a,"} {
		_, err := New(database, nil, nil, nil)
		assert.Error(t, err, database)
	}
}

// listen is a database that reports one port as up to each client.
func listen(t *testing.T, config *tls.Config, port string) string {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func(conn net.Conn) {
				defer conn.Close()
				if json.NewDecoder(conn).Decode(new(message)) == nil {
					_, _ = io.WriteString(conn, accepted+update(port, "true"))
					_, _ = io.Copy(io.Discard, conn)
				}
			}(conn)
		}
	}()
	return "ssl:" + listener.Addr().String()
}

func TestAMemberOfAnotherCAIsPassedOverForTheNext(t *testing.T) {
	ca, other := testca.New(t), testca.New(t)
	identity := ca.Client("portpool")
	config, err := LoadTLS(identity, identity, ca.File)
	require.NoError(t, err)
	trusted := ca.TLS(ca.Server())
	trusted.ClientCAs, trusted.ClientAuth = trusted.RootCAs, tls.RequireAndVerifyClientCert
	cluster := listen(t, other.TLS(other.Server()), "untrusted") + ", " + listen(t, trusted, "trusted")

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var reported string
	watcher, err := New(cluster, config, func(port string, _ bool) { reported = port; stop() }, slog.New(slog.DiscardHandler))
	require.NoError(t, err)

	require.NoError(t, watcher.Start(ctx))
	assert.Equal(t, "trusted", reported)
}
