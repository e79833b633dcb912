// Package bulk is the Go client of kubefan's bulk API, which reads many resources in
// one request and carries many watches on one WebSocket.
//
// [Multiplex] puts the watches of existing client-go and controller-runtime code on
// one socket. A [Client] gets and watches any resource as unstructured objects, and
// keeps its watches going through disconnects. Against a server with no bulk API,
// both use ordinary requests.
//
// A watch delivers every change once and in order, or it ends. There is no order
// across watches.
//
// # Slow consumers
//
// Up to 8 MiB of events wait for each watch. A consumer that leaves so many untouched
// for 3 seconds loses that watch, with an Error event of code 410, and the others go
// on. One that keeps reading gets an initial state of any size, but while it is
// 8 MiB behind in that state, the socket moves at its pace. Later changes never hold
// up the socket: at 16 MiB behind, the watch is closed with code 429, and a Client or
// an informer resumes it once it has caught up. A Client also recovers from a stall
// in the initial state, if what it had delivered of that has not changed.
package bulk
