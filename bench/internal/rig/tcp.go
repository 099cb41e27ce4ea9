package rig

// TCPURL reaches PostgreSQL for a client that cannot use a Unix socket.
func (r *Rig) TCPURL() string { return r.postgres.TCPURL() }
