// Package semconv holds the attribute names that the translator imports from a package the Collector has dropped.
package semconv

const (
	AttributeServiceName       = "service.name"
	AttributeServiceNamespace  = "service.namespace"
	AttributeServiceInstanceID = "service.instance.id"
)
