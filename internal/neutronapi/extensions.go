package neutronapi

import (
	"context"
	"fmt"
	"net/url"
	"sync"

	"github.com/portpool/portpool/pool"
)

// Extensions is the set of a cloud's API extensions, by alias.
type Extensions map[string]bool

// Extensions returns nil for a cloud that does not let us list them.
func (c *Client) Extensions(ctx context.Context) (Extensions, error) {
	return c.extensions.Get(ctx, "", cacheLifetime, func(ctx context.Context) (Extensions, error) {
		listed, err := list[struct{ Alias string }](ctx, c, "extensions", url.Values{})
		if err != nil {
			return nil, unlessRefused(err)
		}
		aliases := Extensions{}
		for _, extension := range listed {
			aliases[extension.Alias] = true
		}
		return aliases, nil
	})
}

// Prefetch reads the extensions in the background, unless they are known. Call it
// at the start of a recovery, so that the first pod need not wait for them.
func (c *Client) Prefetch(ctx context.Context) (wait func()) {
	var reading sync.WaitGroup
	reading.Go(func() { _, _ = c.Extensions(ctx) }) // without them, ports are made the careful way
	return reading.Wait
}

// knownExtensions makes no request, and returns nil if none has been answered yet.
func (c *Client) knownExtensions() Extensions {
	known, _ := c.extensions.Peek("", AnyAge)
	return known
}

// MayHave is true also when the extensions are unknown.
func (e Extensions) MayHave(alias string) bool { return e == nil || e[alias] }

// checkSecurity refuses a kind of filtering that the cloud cannot give.
func (e Extensions) checkSecurity(wanted pool.Security) error {
	switch hasGroups := e.MayHave("security-group"); {
	case !hasGroups && wanted != pool.SecurityOff:
		return fmt.Errorf("%w: the cloud lacks the extension security-group, so it filters no port; name no groups, or ask for SecurityOff", pool.ErrUnsupported)
	case hasGroups && wanted == pool.SecurityOff && !e.MayHave("port-security"):
		return fmt.Errorf("%w: the cloud lacks the extension port-security, which SecurityOff needs", pool.ErrUnsupported)
	}
	return nil
}

// SoundBulk reports a Neutron whose bulk create works on SLAAC subnets, and
// frees the addresses it took when it fails. Trying would destroy addresses
// where that is not so, and the fixes have no alias of their own. These
// extensions are younger than both, and need no configuration.
func (e Extensions) SoundBulk() bool { return e["tag-creation"] || e["subnet-external-network"] }
