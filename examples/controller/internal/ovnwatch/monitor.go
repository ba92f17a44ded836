package ovnwatch

import (
	"encoding/json"
	"fmt"
	"io"
)

// monitorRequest is the OVSDB "monitor" method of RFC 7047. It asks for changes
// only: the initial state would list every port of the cloud.
const monitorRequest = `{"id": "monitor", "method": "monitor", "params": ["OVN_Northbound", null, {
	"Logical_Switch_Port": {
		"columns": ["name", "up"],
		"select": {"initial": false, "insert": false, "delete": false, "modify": true}
	}}]}`

// message is a JSON-RPC request, notification or reply.
type message struct {
	ID     json.RawMessage   `json:"id"`
	Method string            `json:"method"`
	Params []json.RawMessage `json:"params"`
	Error  *json.RawMessage  `json:"error"`
}

type tableUpdates struct {
	Ports map[string]struct {
		New struct {
			Name string          `json:"name"` // Neutron's port id
			Up   json.RawMessage `json:"up"`   // true, false, or an empty set
		} `json:"new"`
	} `json:"Logical_Switch_Port"`
}

// monitor reports changes until the connection fails, and never returns nil.
func monitor(conn io.ReadWriter, established func(), notify func(portID string, active bool)) error {
	if _, err := io.WriteString(conn, monitorRequest); err != nil {
		return err
	}
	decoder := json.NewDecoder(conn)
	for {
		var m message
		err := decoder.Decode(&m)
		switch {
		case err != nil:
		case m.Error != nil:
			err = fmt.Errorf("the server refused: %s", *m.Error)
		case m.Method == "":
			established()
		case m.Method == "echo": // the server hangs up on a client that ignores these
			err = json.NewEncoder(conn).Encode(map[string]any{"id": m.ID, "result": m.Params, "error": nil})
		case m.Method == "update" && len(m.Params) == 2:
			err = report(m.Params[1], notify)
		}
		if err != nil {
			return err
		}
	}
}

func report(update json.RawMessage, notify func(portID string, active bool)) error {
	var tables tableUpdates
	if err := json.Unmarshal(update, &tables); err != nil {
		return fmt.Errorf("read an update: %w", err)
	}
	for _, row := range tables.Ports {
		notify(row.New.Name, string(row.New.Up) == "true")
	}
	return nil
}
